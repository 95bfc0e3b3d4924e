// LRN's gradient, in float64 or, for extreme values, in `Extended`: with s = bias + alpha/size ·
// Σx² and p = s^−beta,
//
//     dx = dy · p − 2 · beta · alpha/size · x · Σ dy · x · p / s,
//
// the last sum being over the windows that hold x.
#pragma once

#include "core/gradients.hpp"

namespace normkit {

/// The channels that `lrn_gradients` takes at once.
inline constexpr int kLrnChunk = 16;

/// For kernels that work in C. Their range of s keeps 2 · beta · alpha/size / s normal. It is empty
/// if that factor is itself extreme, or if beta would magnify the error of s too far.
template <class C>
LrnConstants<C> constants_for(const LrnGradients& problem) {
  constexpr C kLimit = 0x1p40;
  LrnConstants<C> constants(problem.formula, problem.below + problem.above + 1);
  const auto [alpha, beta, bias, size] = problem.formula;
  const double slope = std::abs(2 * beta * alpha / size);
  const bool is_ordinary =
      std::abs(beta) <= 4 && (alpha == 0 || beta == 0 || (slope >= 1 / kLimit && slope <= kLimit));
  constants.least = std::max(constants.least, 1 / kLimit);
  constants.greatest = is_ordinary ? std::min(constants.greatest, kLimit) : -1;
  return constants;
}

NORMKIT_HD double lrn_power(double s, double beta) {
  if (beta != 0.75 && beta != 0.5) return std::pow(s, -beta);
  const double root = std::sqrt(s);
  return beta == 0.5 ? 1 / root : std::sqrt(root) / s;
}

NORMKIT_HD Extended lrn_power(Extended s, double beta) { return pow(s, -beta); }

/// Products of five numbers that are not extreme stay within float64.
NORMKIT_HD bool is_extreme(double value) {
  return value != 0 && (std::abs(value) < 0x1p-190 || std::abs(value) > 0x1p190);
}

/// Writes dx for a chunk of one pixel's channels, or returns false if Number lacks the range.
template <class T, class Number>
NORMKIT_HD bool try_lrn_gradients(const LrnGradients& problem, Index pixel, Index first) {
  constexpr bool kHasLimits = std::is_same_v<Number, double>;
  const auto start = [&](int role) {
    return static_cast<T*>(problem.operands[role].data) + problem.kept().offset(role, pixel);
  };
  const T* const x = start(LrnGradients::x);
  const T* const dy = start(LrnGradients::dy);
  T* const dx = start(LrnGradients::dx);
  const auto& stride = problem.reduced()[0].stride;
  const auto x_at = [&](Index c) -> Number { return widen(x[c * stride[LrnGradients::x]]); };
  const auto [alpha, beta, bias, size] = problem.formula;
  const Number factor = Number(alpha) / size;
  const Index last = problem.length - 1;
  const auto within = [&](Index c) { return c < 0 ? 0 : c > last ? last : c; };
  const Index begin = within(first - problem.above);
  const Index end = within(first + kLrnChunk - 1 + problem.below);
  if constexpr (kHasLimits) {
    if (is_extreme(alpha) || is_extreme(factor) || is_extreme(beta)) return false;
    for (Index c = within(begin - problem.below);
         std::is_same_v<T, double> && c <= within(end + problem.above); ++c) {
      if (is_extreme(x_at(c)) || is_extreme(widen(dy[c * stride[LrnGradients::dy]]))) return false;
    }
  }

  std::array<Number, kLrnChunk> direct{};
  std::array<Number, kLrnChunk> shared{};
  for (Index centre = begin; centre <= end; ++centre) {
    const Index low = within(centre - problem.below);
    const Index high = within(centre + problem.above);
    Number squares = 0;
    for (Index c = low; c <= high; ++c) squares = squares + (x_at(c) * x_at(c));
    const Number s = bias + (factor * squares);
    // Such a window's y is taken to be 0, but a dy that is not finite must still show.
    const Number power = s == 0 && beta != 0 ? 0 : lrn_power(s, beta);
    const Number own = widen(dy[centre * stride[LrnGradients::dy]]) * power;
    if constexpr (kHasLimits) {
      if (is_extreme(s) || is_extreme(own) || is_extreme(power) || (power == 0 && s != 0))
        return false;
    }
    const Number term = s == 0 ? 0 : own * (x_at(centre) / s);
    if (centre >= first && centre < first + kLrnChunk) direct[centre - first] = own;
    for (Index c = low > first ? low : first; c <= high && c < first + kLrnChunk; ++c)
      shared[c - first] = shared[c - first] + term;
  }
  for (Index i = 0; i < kLrnChunk && first + i <= last; ++i) {
    const auto gradient =
        static_cast<double>(direct[i] - (Number(2) * beta * factor * x_at(first + i) * shared[i]));
    dx[(first + i) * stride[LrnGradients::dx]] =
        narrow_number<T>(static_cast<Compute<T>>(gradient));
  }
  return true;
}

template <class T>
NORMKIT_HD_RARE void lrn_gradients_carefully(const LrnGradients& problem, Index pixel,
                                             Index first) {
  try_lrn_gradients<T, Extended>(problem, pixel, first);
}

template <class T>
NORMKIT_HD void lrn_gradients(const LrnGradients& problem, Index pixel, Index first) {
  if (!try_lrn_gradients<T, double>(problem, pixel, first))
    lrn_gradients_carefully<T>(problem, pixel, first);
}

}  // namespace normkit
