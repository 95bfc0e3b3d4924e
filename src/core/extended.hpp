// Numbers that neither overflow nor underflow, for the careful paths.
#pragma once

#include <cmath>
#include <numbers>
#include <type_traits>

#include "core/portable.hpp"

namespace normkit {

/// The digits of a float64, with an exponent of its own.
class Extended {
 public:
  Extended() = default;
  /// number · 2^exponent
  NORMKIT_HD Extended(double number,
                      int exponent = 0) {  // NOLINT(*-explicit-*): as a float widens.
    mantissa_ = std::frexp(number, &exponent_);
    exponent_ = number == 0 || !std::isfinite(number) ? 0 : exponent_ + exponent;
  }

  NORMKIT_HD explicit operator double() const { return std::ldexp(mantissa_, exponent_); }

  friend NORMKIT_HD bool operator==(Extended a, Extended b) {
    return a.mantissa_ == b.mantissa_ && a.exponent_ == b.exponent_;
  }
  friend NORMKIT_HD Extended operator*(Extended a, Extended b) {
    return {a.mantissa_ * b.mantissa_, a.exponent_ + b.exponent_};
  }
  friend NORMKIT_HD Extended operator/(Extended a, Extended b) {
    return {a.mantissa_ / b.mantissa_, a.exponent_ - b.exponent_};
  }
  friend NORMKIT_HD Extended operator+(Extended a, Extended b) {
    const bool a_leads = b.mantissa_ == 0 || (a.mantissa_ != 0 && a.exponent_ > b.exponent_);
    const int lead = a_leads ? a.exponent_ : b.exponent_;
    return {
        std::ldexp(a.mantissa_, a.exponent_ - lead) + std::ldexp(b.mantissa_, b.exponent_ - lead),
        lead};
  }
  friend NORMKIT_HD Extended operator-(Extended a, Extended b) {
    b.mantissa_ = -b.mantissa_;
    return a + b;
  }

  friend NORMKIT_HD bool operator<(Extended a, Extended b) { return (a - b).mantissa_ < 0; }
  friend NORMKIT_HD Extended abs(Extended a) { return {std::abs(a.mantissa_), a.exponent_}; }
  friend NORMKIT_HD Extended sqrt(Extended a) {
    return {std::sqrt(a.mantissa_ * ((a.exponent_ & 1) + 1)), a.exponent_ >> 1};
  }
  /// What rounding takes from a · b.
  friend NORMKIT_HD Extended product_error(Extended a, Extended b) {
    return {std::fma(a.mantissa_, b.mantissa_, -(a.mantissa_ * b.mantissa_)),
            a.exponent_ + b.exponent_};
  }

  /// For a base that is not negative. A power too extreme for any product of a few float64 numbers
  /// to bring it back is cut off there.
  friend NORMKIT_HD Extended pow(Extended base, double power) {
    if (base.mantissa_ == 0 || !std::isfinite(base.mantissa_))
      return power == 0 ? 1 : std::exp2(power * std::log2(base.mantissa_));
    // With the mantissa on either side of 1, its logarithm can't cancel the exponent.
    const bool is_low = base.mantissa_ < 1 / std::numbers::sqrt2;
    const double exponent = base.exponent_ - (is_low ? 1 : 0);
    const double whole = power * exponent;
    const double rest = power * std::log2(base.mantissa_ * (is_low ? 2 : 1));
    const double shift = std::rint(whole + rest);
    constexpr int kCutOff = 1 << 15;
    if (!(std::abs(shift) < kCutOff))
      return {1, (whole == 0 ? rest : whole) < 0 ? -kCutOff : kCutOff};
    return {std::exp2(((whole - shift) + rest) + std::fma(power, exponent, -whole)),
            static_cast<int>(shift)};
  }

 private:
  double mantissa_ = 0;
  int exponent_ = 0;
};

/// Has the range for any product of a few numbers of the compute type C.
template <class C>
using Wider = std::conditional_t<std::is_same_v<C, float>, double, Extended>;

}  // namespace normkit
