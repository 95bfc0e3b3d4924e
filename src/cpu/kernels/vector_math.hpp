// The `Math` of core/activations.hpp for vectors.
#pragma once

#include "cpu/kernels/powers.hpp"

HWY_BEFORE_NAMESPACE();
#include "core/activations.hpp"
HWY_AFTER_NAMESPACE();

NORMKIT_SIMD_BEGIN

template <class C>
struct VectorMath {
  using Number = C;
  using Value = Vector<C>;

  static NORMKIT_INLINE Value of(C number) { return splat(number); }
  static NORMKIT_INLINE Value fma(Value a, Value b, Value c) { return hn::MulAdd(a, b, c); }
  static NORMKIT_INLINE Value abs(Value a) { return hn::Abs(a); }
  static NORMKIT_INLINE Value copysign(Value a, Value sign) { return hn::CopySign(a, sign); }
  static NORMKIT_INLINE Value divide(Value a, Value b) { return hn::Div(a, b); }

  static NORMKIT_INLINE Value below(Value a, Value b, Value then, Value otherwise) {
    return hn::IfThenElse(hn::Lt(a, b), then, otherwise);
  }

  static NORMKIT_INLINE Value exp(Value t) {
    return exp2_of_sum<C>(hn::Mul(t, splat(std::numbers::log2e_v<C>)), splat<C>(0));
  }

  /// y / (1 + e^−y).
  static NORMKIT_INLINE Value silu(Value y) {
    const auto floor = splat(kLeastExponent<C>);
    const auto bounded = hn::IfThenElse(hn::Lt(y, floor), floor, y);
    const auto capped = hn::Min(bounded, hn::Neg(floor));
    const auto factor = splat(-std::numbers::log2e_v<C>);
    const auto biased = hn::MulAdd(capped, factor, splat(kRounder<C>));
    const auto fraction = hn::MulAdd(capped, factor, hn::Sub(splat(kRounder<C>), biased));
    Vector<C> power;
    if constexpr (std::is_same_v<C, float>) {
      // A minimax fit within 3e-6, of which at most a quarter shows against |y|.
      static constexpr std::array<C, 5> kFit = {1, 0.69312418F, 0.24024099F, 0.055906426F,
                                                0.0095828529F};
      power = polynomial(fraction, kFit);
    } else {
      power = exp2_near_zero<C>(fraction);
    }
    return hn::Div(bounded, hn::Add(splat<C>(1), scale_by_rounded<C>(power, biased)));
  }
};

template <class C>
using VectorActivations = Activations<VectorMath<C>>;

NORMKIT_SIMD_END
