// The arithmetic of LRN that every back end shares: y = x · s^−beta, s = bias + alpha/size · Σx².
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/extended.hpp"
#include "core/portable.hpp"

namespace normkit {

struct LrnFormula {
  double alpha;
  double beta;
  double bias;
  double size;
};

/// Powers that square roots and a division give sooner than a logarithm does.
enum class LrnPower { half, three_quarters, one, other };

/// The formula prepared for arithmetic in C, which is accurate while s is in [least, greatest].
template <class C>
struct LrnConstants {
  LrnPower power;
  C factor;
  C bias;
  C least;
  C greatest;
  /// −beta, whole and in two parts; the head is so short that its product with an exponent is
  /// exact.
  C exponent;
  C exponent_head;
  C exponent_tail;

  LrnConstants() = default;
  LrnConstants(const LrnFormula& formula, Index taps)
      : power(formula.beta == 0.5    ? LrnPower::half
              : formula.beta == 0.75 ? LrnPower::three_quarters
              : formula.beta == 1    ? LrnPower::one
                                     : LrnPower::other),
        factor(static_cast<C>(formula.alpha / formula.size)),
        bias(static_cast<C>(formula.bias)),
        exponent(static_cast<C>(-formula.beta)) {
    using Limits = std::numeric_limits<C>;
    constexpr double kSpan = Limits::max_exponent - 8;
    greatest = static_cast<C>(std::exp2(kSpan / std::max(1.0, std::abs(formula.beta))));
    // Squares that underflowed must be negligible in s.
    const double noise =
        static_cast<double>(factor) * std::exp2(-kSpan) * static_cast<double>(taps);
    least = std::max(1 / greatest, static_cast<C>(noise));
    const bool factor_lost_digits = formula.alpha != 0 && factor < Limits::min();
    // Beyond this beta, rounding the bounds alone could let the power overflow.
    if (factor_lost_digits || std::abs(formula.beta) > 0x1p20) greatest = -1;

    constexpr int kHeadBits = Limits::digits - 11;
    int magnitude = 0;
    const double fraction = std::frexp(-formula.beta, &magnitude);
    const double head =
        std::ldexp(std::trunc(std::ldexp(fraction, kHeadBits)), magnitude - kHeadBits);
    exponent_head = static_cast<C>(head);
    exponent_tail = static_cast<C>(-formula.beta - head);
  }
};

template <class C>
struct StridedTaps {
  const C* first;
  Index stride;

  NORMKIT_HD C operator()(Index i) const { return first[i * stride]; }
};

/// One result from any x and window `tap(0)` to `tap(taps - 1)`, with exponents kept apart so that
/// nothing overflows or underflows on the way.
template <class GetTap>
NORMKIT_HD_RARE double lrn_carefully(double x, Index taps, const GetTap tap,
                                     const LrnFormula formula) {
  double largest = 0;
  for (Index i = 0; i < taps; ++i) {
    const double magnitude = std::abs(static_cast<double>(tap(i)));
    if (std::isnan(magnitude)) return magnitude;
    largest = magnitude > largest ? magnitude : largest;
  }
  if (x == 0) return x;
  if (std::isinf(largest)) {
    const Extended s = formula.alpha == 0 ? formula.bias : largest;
    return static_cast<double>(x * pow(s, -formula.beta));
  }

  const int unit = std::ilogb(largest);
  CompensatedSum<double> squares;
  for (Index i = 0; i < taps; ++i) {
    const double scaled = std::ldexp(static_cast<double>(tap(i)), -unit);
    squares.add(scaled * scaled);
  }
  const Extended s =
      (Extended(formula.alpha) / formula.size * Extended(squares.total, 2 * unit)) + formula.bias;
  return static_cast<double>(x * pow(s, -formula.beta));
}

}  // namespace normkit
