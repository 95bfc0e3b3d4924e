// Finds the groups whose g = dy · weight has underflowed, although rstd may bring their dx back
// into range. core/careful_gradients.hpp does them again.
#pragma once

#include "core/coefficients.hpp"
#include "core/gradients.hpp"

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

/// Whether a given kGMean or kGxMean is too small for C.
template <class C>
NORMKIT_HD_RARE bool has_lost_digits(const Gradients& problem, int role, Index group) {
  const double magnitude = std::abs(problem.read(role, group));
  return magnitude != 0 && magnitude < Range<C>::kTinySquare;
}

/// Whether a group needs `CarefulGradients`. Given statistics must have had their sums written.
template <class C>
NORMKIT_HD bool is_spoiled(const Gradients& problem, Index group, const Coefficients<C>& own,
                           bool has_tiny_term) {
  if (problem.rule.statistic != Statistic::given) return has_tiny_term && has_tiny_sums(own);

  const auto is_tiny = [&](int role) {
    return problem.has(role) && std::abs(problem.read(role, group)) < Range<C>::kTinySquare;
  };
  // Each dx stands alone here, and shows what its g has lost only if rstd magnifies that.
  const bool dx_shows = own.gain * own.scale > 8 && has_tiny_sums(own);
  // Nothing bounds a given x̂, which can bring any tiny term into Σg·x̂.
  return own.gain == std::numeric_limits<C>::max() || has_lost_digits<C>(problem, kGMean, group) ||
         has_lost_digits<C>(problem, kGxMean, group) ||
         (has_tiny_term &&
          ((problem.has(kDx) && dx_shows) || is_tiny(kGSum) || problem.has(kGxSum)));
}

}  // namespace normkit
