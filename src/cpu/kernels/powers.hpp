// Powers of positive normal numbers, each within a few ulps.
#pragma once

#include <numbers>

#include "cpu/kernels/target.hpp"

NORMKIT_SIMD_BEGIN

// An estimate and one second-order correction beat the divider, given 12 bits to start from.
template <class C>
inline constexpr bool kRefinesEstimates = kIsAvx && std::is_same_v<C, float>;

template <class C>
NORMKIT_INLINE Vector<C> inverse_sqrt(Vector<C> s) {
  if constexpr (kRefinesEstimates<C>) {
    const auto root = hn::ApproximateReciprocalSqrt(s);
    const auto error = hn::NegMulAdd(hn::Mul(s, root), root, splat<C>(1));
    return hn::MulAdd(hn::Mul(root, error), hn::MulAdd(error, splat<C>(0.375), splat<C>(0.5)),
                      root);
  } else {
    return hn::Div(splat<C>(1), hn::Sqrt(s));
  }
}

/// s^−0.75.
template <class C>
NORMKIT_INLINE Vector<C> inverse_three_quarters(Vector<C> s) {
  if constexpr (kRefinesEstimates<C>) {
    const auto root = hn::ApproximateReciprocalSqrt(s);
    const auto power = hn::Mul(hn::Mul(root, root), hn::ApproximateReciprocalSqrt(root));
    const auto quarter = hn::Mul(power, s);
    const auto error =
        hn::NegMulAdd(hn::Mul(quarter, quarter), hn::Mul(quarter, power), splat<C>(1));
    return hn::MulAdd(hn::Mul(power, error), hn::MulAdd(error, splat<C>(0.15625), splat<C>(0.25)),
                      power);
  } else {
    const auto root = hn::Sqrt(s);
    return hn::Div(hn::Sqrt(root), s);
  }
}

template <class C, std::size_t kTerms>
NORMKIT_INLINE Vector<C> polynomial(Vector<C> x, const std::array<C, kTerms>& coefficients) {
  Vector<C> sum = splat(coefficients[kTerms - 1]);
#pragma GCC unroll 16
  for (std::size_t i = kTerms - 1; i > 0; --i) sum = hn::MulAdd(sum, x, splat(coefficients[i - 1]));
  return sum;
}

/// log₂ m for m in [√½, √2], by the series of artanh((m − 1) / (m + 1)).
template <class C>
NORMKIT_INLINE Vector<C> log2_near_one(Vector<C> m) {
  static constexpr auto kSeries = [] {
    std::array<C, sizeof(C) == 4 ? 5 : 11> terms{};
    for (std::size_t i = 0; i < terms.size(); ++i) {
      terms[i] = static_cast<C>(2 * std::numbers::log2e / static_cast<double>((2 * i) + 1));
    }
    return terms;
  }();
  const auto z = hn::Div(hn::Sub(m, splat<C>(1)), hn::Add(m, splat<C>(1)));
  return hn::Mul(z, polynomial(hn::Mul(z, z), kSeries));
}

/// 2^f for |f| up to about ½, by Taylor's series.
template <class C>
NORMKIT_INLINE Vector<C> exp2_near_zero(Vector<C> f) {
  static constexpr auto kSeries = [] {
    std::array<C, sizeof(C) == 4 ? 8 : 14> terms{};
    double term = 1;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      terms[i] = static_cast<C>(term);
      term *= std::numbers::ln2 / static_cast<double>(i + 1);
    }
    return terms;
  }();
  return polynomial(f, kSeries);
}

/// Adding this rounds a small number to a whole one, and leaves it in the low bits.
template <class C>
inline constexpr C kRounder = sizeof(C) == 4 ? 0x1.8p23 : 0x1.8p52;
template <class C>
inline constexpr int kMantissaBits = std::numeric_limits<C>::digits - 1;

/// `value` times 2 to the whole number that kRounder has left in `biased`.
template <class C>
NORMKIT_INLINE Vector<C> scale_by_rounded(Vector<C> value, Vector<C> biased) {
  const hn::RebindToUnsigned<Tag<C>> du;
  const auto exponent = hn::ShiftLeft<kMantissaBits<C>>(hn::BitCast(du, biased));
  return hn::BitCast(Tag<C>(), hn::Add(hn::BitCast(du, value), exponent));
}

/// 2^(whole + rest), which must be a normal number. `whole` keeps digits that the sum would lose.
template <class C>
NORMKIT_INLINE Vector<C> exp2_of_sum(Vector<C> whole, Vector<C> rest) {
  const auto biased = hn::Add(hn::Add(whole, rest), splat(kRounder<C>));
  const auto fraction = hn::Add(hn::Sub(whole, hn::Sub(biased, splat(kRounder<C>))), rest);
  return scale_by_rounded<C>(exp2_near_zero<C>(fraction), biased);
}

/// s^−beta, with the exponent of s split off so that its size costs no digits.
template <class C>
NORMKIT_INLINE Vector<C> general_power(Vector<C> s, const LrnConstants<C>& constants) {
  const Tag<C> d;
  const hn::RebindToSigned<Tag<C>> di;
  const auto bits = hn::BitCast(di, s);
  const auto whole = hn::ShiftRight<kMantissaBits<C>>(
      hn::Sub(bits, hn::BitCast(di, splat(std::numbers::sqrt2_v<C> / 2))));
  const auto mantissa = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<kMantissaBits<C>>(whole)));
  const auto exponent = hn::Sub(hn::BitCast(d, hn::Add(whole, hn::BitCast(di, splat(kRounder<C>)))),
                                splat(kRounder<C>));
  const auto rest = hn::MulAdd(log2_near_one<C>(mantissa), splat(constants.exponent),
                               hn::Mul(exponent, splat(constants.exponent_tail)));
  return exp2_of_sum<C>(hn::Mul(exponent, splat(constants.exponent_head)), rest);
}

template <class C>
NORMKIT_INLINE auto is_in_range(Vector<C> s, const LrnConstants<C>& constants) {
  return hn::And(hn::Ge(s, splat(constants.least)), hn::Le(s, splat(constants.greatest)));
}

template <LrnPower kPower, class C>
NORMKIT_INLINE Vector<C> lrn_power(Vector<C> s, const LrnConstants<C>& constants) {
  if constexpr (kPower == LrnPower::half) return inverse_sqrt<C>(s);
  if constexpr (kPower == LrnPower::three_quarters) return inverse_three_quarters<C>(s);
  if constexpr (kPower == LrnPower::one) return hn::Div(splat<C>(1), s);
  if constexpr (kPower == LrnPower::other) return general_power<C>(s, constants);
}

NORMKIT_SIMD_END
