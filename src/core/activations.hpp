// Each activation and its slope, written once for single numbers and for vectors. `Math` has:
//
//     Number, Value        the compute type, and one or many of them, with + − and ×
//     of(number)           a Value
//     fma, abs, copysign, divide
//     below(a, b, p, q)    p where a < b, and otherwise q
//     exp(t)               for t from kLeastExponent to 0
//     silu(y)              the back end's own, which trades a few digits for speed
//
// Errors are a few roundings of |y|, or for sigmoid of its value. A NaN is kept. The CPU kernels
// include this inside their instruction set's attributes, so no other shared header may include it.
#pragma once

#include "core/epilogue.hpp"

namespace normkit {

template <class Math>
class Activations {
  using C = typename Math::Number;
  using V = typename Math::Value;

 public:
  template <Activation kActivation>
  static NORMKIT_HD V value(V y, V negative_slope) {
    const V zero = Math::of(0);
    if constexpr (kActivation == Activation::silu) return Math::silu(y);
    if constexpr (kActivation == Activation::sigmoid) return sigmoid(y);
    if constexpr (kActivation == Activation::tanh) return hyperbolic_tangent(y);
    if constexpr (kActivation == Activation::relu) return Math::below(y, zero, zero, y);
    if constexpr (kActivation == Activation::leaky_relu)
      return Math::below(y, zero, y * negative_slope, y);
    if constexpr (kActivation == Activation::gelu) return at_least(y, -kTail) * normal_share(y);
    if constexpr (kActivation == Activation::gelu_tanh)
      return at_least(y, -kTail) *
             sigmoid(y * Math::fma(y * y, Math::of(kCubic), Math::of(kLinear)));
    return y;
  }

  template <Activation kActivation>
  static NORMKIT_HD V slope(V y, V negative_slope) {
    const V zero = Math::of(0);
    const V one = Math::of(1);
    if constexpr (kActivation == Activation::silu) {
      const V falling = fall(y);
      const V small = Math::exp(falling);
      const V share = Math::divide(one, one + small);
      // At −|y|. The slopes at y and −y add up to 1.
      const V low = small * share * Math::fma(falling, share, one);
      return Math::below(y, zero, low, one - low);
    }
    if constexpr (kActivation == Activation::sigmoid) return sigmoid_slope(y);
    if constexpr (kActivation == Activation::tanh) return Math::of(4) * sigmoid_slope(y + y);
    if constexpr (kActivation == Activation::relu || kActivation == Activation::leaky_relu) {
      const V low = kActivation == Activation::relu ? zero : negative_slope;
      return Math::below(y, zero, low, Math::below(zero, y, one, y + low));
    }
    const V near = Math::copysign(within_tail(y), y);
    if constexpr (kActivation == Activation::gelu)
      return Math::fma(near * Math::of(kPeak), bell(near), normal_share(near));
    if constexpr (kActivation == Activation::gelu_tanh) {
      const V inner = near * Math::fma(near * near, Math::of(kCubic), Math::of(kLinear));
      const V rise = Math::fma(near * near, Math::of(3 * kCubic), Math::of(kLinear));
      return Math::fma(near * rise, sigmoid_slope(inner), sigmoid(inner));
    }
    return one;
  }

 private:
  static constexpr bool kIsNarrow = sizeof(C) == sizeof(float);
  /// Beyond this both GELUs are 0 or y.
  static constexpr C kTail = 12;
  /// The tanh form of GELU is y · sigmoid(kLinear · y + kCubic · y³).
  static constexpr C kLinear = static_cast<C>(1.5957691216057308);
  static constexpr C kCubic = static_cast<C>(1.5957691216057308 * 0.044715);
  static constexpr C kPeak = static_cast<C>(0.3989422804014327);  ///< 1 / √(2π)

  static NORMKIT_HD V at_least(V y, C least) {
    return Math::below(y, Math::of(least), Math::of(least), y);
  }
  static NORMKIT_HD V fall(V y) { return at_least(Math::of(0) - Math::abs(y), kLeastExponent<C>); }
  static NORMKIT_HD V within_tail(V y) {
    return Math::below(Math::of(kTail), Math::abs(y), Math::of(kTail), Math::abs(y));
  }

  /// e^−|y|. A vector's exponential may lose a NaN, which the difference brings back.
  static NORMKIT_HD V decay(V y) {
    const V falling = fall(y);
    return Math::exp(falling) + (falling - falling);  // NOLINT(misc-redundant-expression)
  }
  static NORMKIT_HD V bell(V near) { return decay(near * near * Math::of(0.5)); }

  static NORMKIT_HD V sigmoid(V y) {
    const V small = decay(y);
    return Math::divide(Math::below(y, Math::of(0), small, Math::of(1)), Math::of(1) + small);
  }

  static NORMKIT_HD V sigmoid_slope(V y) {
    const V small = decay(y);
    return Math::divide(small, (Math::of(1) + small) * (Math::of(1) + small));
  }

  template <class... Higher>
  static NORMKIT_HD V polynomial(V x, double lowest, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) {
      return Math::of(static_cast<C>(lowest));
    } else {
      return Math::fma(polynomial(x, higher...), x, Math::of(static_cast<C>(lowest)));
    }
  }

  // Near 0 the quotient would cancel, so Taylor's series takes over.
  static NORMKIT_HD V hyperbolic_tangent(V y) {
    const V small = decay(y + y);
    const V far = Math::copysign(Math::divide(Math::of(1) - small, Math::of(1) + small), y);
    const V series = kIsNarrow
                         ? polynomial(y * y, 1, -1.0 / 3, 2.0 / 15, -17.0 / 315)
                         : polynomial(y * y, 1, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835,
                                      -1382.0 / 155925, 21844.0 / 6081075, -929569.0 / 638512875);
    return Math::below(Math::abs(y), Math::of(0.125), y * series, far);
  }

  /// The normal distribution's share below y. Its tail beyond a is e^(−a²/2) · t · P(t), where
  /// t = 1 / (1 + a/4); P is a least-squares fit that leaves 6e-9, or 2e-17 in float64.
  static NORMKIT_HD V normal_share(V y) {
    const V near = within_tail(y);
    const V t = Math::divide(Math::of(1), Math::fma(near, Math::of(0.25), Math::of(1)));
    const V fit = kIsNarrow
                      ? polynomial(t, 0.09894577607865934, 0.1115961290494249, 0.025569675460706615,
                                   0.28168195747703223, -0.2690504807489597, 0.34335337384048475,
                                   -0.0920964364378432)
                      : polynomial(t, 0.09973473930876371, 0.09976410098140662, 0.09308092618014599,
                                   0.08469519087348376, 0.04222981565300758, 0.1316145968420923,
                                   -0.24891032404087524, 0.6423413440806642, -1.1332119785677857,
                                   1.5223083005814397, -1.5532602932305033, 1.1362260358292784,
                                   -0.5709564894265068, 0.1876789370948469, -0.03655076927094625,
                                   0.0032158671114879884);
    const V tail = bell(near) * t * fit;
    return Math::below(y, Math::of(0), tail, Math::of(1) - tail);
  }
};

/// Calls `function` with the activation as a compile-time constant, unless there is none.
template <int kNumber = 1, class Function>
NORMKIT_HD void with_activation(Activation activation, const Function& function) {
  if constexpr (kNumber < kActivationCount) {
    constexpr auto kCandidate = static_cast<Activation>(kNumber);
    if (activation == kCandidate) return function(std::integral_constant<Activation, kCandidate>());
    with_activation<kNumber + 1>(activation, function);
  }
}

}  // namespace normkit
