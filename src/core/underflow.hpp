// A group whose g = dy · weight has underflowed, although rstd may bring its dx back into range, is
// done again in wider arithmetic. Nothing is in place in a backward pass, so its inputs are intact.
#pragma once

#include "core/coefficients.hpp"
#include "core/extended.hpp"
#include "core/gradients.hpp"
#include "core/scalar_math.hpp"

namespace normkit {

/// Underflow may have cost such a term digits, or the sums that it is part of.
template <class C>
NORMKIT_HD bool is_tiny_term(C dy, C weight) {
  constexpr C kTiny = Range<C>::kTinySquare;
  return (std::abs(dy) < kTiny || std::abs(dy * weight) < kTiny) && dy != 0 && weight != 0;
}

/// Otherwise the bound of every dx in the group is far above what its tiny terms can have lost.
template <class C>
NORMKIT_HD bool has_tiny_sums(const Coefficients<C>& own) {
  return std::abs(own.a) < Range<C>::kTinySquare && std::abs(own.b) < Range<C>::kTinySquare;
}

/// Beside a weight above this, what a tiny dy has lost shows although the group's sums aren't tiny.
inline constexpr float kMagnifyingWeight = 0x1p20F;

/// The same question for a kernel that takes g as dy times the product of its other factors, and
/// knows only Σ|dy|. `rstd` matters if an x_scale can magnify what ds has lost, and is otherwise 1.
template <class C>
NORMKIT_HD bool may_be_spoiled(const Coefficients<C>& own, C dy_total, C rstd) {
  constexpr C kTiny = Range<C>::kTinySquare;
  const C sums = std::abs(own.a) + std::abs(own.b);
  return dy_total != 0 &&
         (dy_total < kTiny || sums < kTiny * (dy_total + 1) || sums * rstd < kTiny);
}

/// Whether a group needs `CarefulGradients`. Given statistics must have had their sums written.
template <class C>
NORMKIT_HD bool is_spoiled(const Gradients& problem, Index group, const Coefficients<C>& own,
                           bool has_tiny_term) {
  if (problem.rule.statistic != Statistic::given) return has_tiny_term && has_tiny_sums(own);

  const auto is_tiny = [&](int role) {
    return problem.has(role) && std::abs(problem.read(role, group)) < Range<C>::kTinySquare;
  };
  const auto has_lost_digits = [&](int role) {
    return is_tiny(role) && problem.read(role, group) != 0;
  };
  // Each dx stands alone here, and shows what its g has lost only if rstd magnifies that.
  const bool dx_shows = own.gain * own.scale > 8 && has_tiny_sums(own);
  // Nothing bounds a given x̂, which can bring any tiny term into Σg·x̂.
  return own.gain == std::numeric_limits<C>::max() || has_lost_digits(kGMean) ||
         has_lost_digits(kGxMean) ||
         (has_tiny_term &&
          ((problem.has(kDx) && dx_shows) || is_tiny(kGSum) || problem.has(kGxSum)));
}

/// Writes the group's dx, and its Σg and Σg·x̂ if they are outputs. A team shares the first `length`
/// elements.
template <class C, class Team>
NORMKIT_HD void mend_group(const Gradients& problem, Index group, Index length,
                           const Coefficients<C> own, bool has_constant_divisor, Team team) {
  using Number = Wider<C>;
  const Rule& rule = problem.rule;
  const bool is_given = rule.statistic == Statistic::given;
  const auto read = [&](int role, Index element, double absent = 0) {
    return problem.read(role, group, element, absent);
  };
  const Number rstd = is_given ? 1 / detail::divisor_of({.variance = read(kVariance, 0)}, rule)
                               : Number(own.gain) * own.scale;

  struct Terms {
    Number normalized;
    Number g;
  };
  const auto terms_at = [&](Index i) -> Terms {
    const auto x = static_cast<C>(read(kX, i));
    const Number normalized =
        is_given ? (Number(x) - read(kMean, 0)) * rstd
                 : Number(std::fma(std::fma(x, own.scale, -own.pivot), own.gain, own.shift));
    const double weight = read(kWeight, i, 1) + problem.epilogue.offset;
    const Number g = Number(read(kDy, i)) * weight;
    const double y = (static_cast<double>(normalized) * weight) + read(kBias, i);
    return {normalized, g * slope_at(y, problem.epilogue.activation, problem.epilogue.slope)};
  };

  CompensatedSum<Number> g_sum;
  CompensatedSum<Number> gx_sum;
  NORMKIT_NO_UNROLL
  for (Index i = team.lane; i < length; i += team.size) {
    const auto [normalized, g] = terms_at(i);
    g_sum.add(g);
    gx_sum.add(g * normalized);
  }
  const GradientSums<Number> sums = team.sum(GradientSums<Number>{g_sum.total, gx_sum.total});
  if (team.lane == 0 && length > 0) {
    problem.write(kGSum, group, static_cast<double>(sums.plain));
    problem.write(kGxSum, group, static_cast<double>(sums.weighted));
  }
  if (!problem.has(kDx)) return;

  const auto count = static_cast<double>(problem.length);
  const Number a = is_given ? read(kGMean, 0) : rule.centres() ? sums.plain / count : 0;
  const Number b = is_given               ? read(kGxMean, 0)
                   : has_constant_divisor ? 0
                                          : sums.weighted / (rule.averages() ? count : 1);
  const auto [dx, dtype] = problem.operands[kDx];
  NORMKIT_NO_UNROLL
  for (Index i = team.lane; i < length; i += team.size) {
    auto [direction, g] = terms_at(i);
    if (const double x = read(kX, i); rule.statistic == Statistic::l1_norm)
      direction = x == 0 ? 0 : std::copysign(1.0, x);
    const Number rest = is_given && !problem.has(kGxMean) ? g - a : g - a - (direction * b);
    write_float(dx, dtype, problem.kept().offset(kDx, group) + problem.reduced().offset(kDx, i),
                static_cast<double>(rest * rstd) + read(kDsum, i));
  }
}

}  // namespace normkit
