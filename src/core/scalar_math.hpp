// The `Math` of activations.hpp for single numbers, on the host and on CUDA devices.
#pragma once

#include <cmath>
#include <numbers>

#include "core/activations.hpp"

namespace normkit {

#ifdef __CUDACC__
/// The larger, or a NaN if either is one.
__device__ __forceinline__ float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || isnan(a) ? a : b;
#endif
}

/// y held above the least exponent, e^−y, and the sigmoid.
__device__ __forceinline__ float3 silu_steps(float y) {
  float3 steps;
  steps.x = max_or_nan(y, kLeastExponent<float>);
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(steps.y) : "f"(steps.x * -std::numbers::log2e_v<float>));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(steps.z) : "f"(1 + steps.y));
  return steps;
}
#endif

template <class C>
struct ScalarMath {
  using Number = C;
  using Value = C;

  static NORMKIT_HD C of(C number) { return number; }
  static NORMKIT_HD C fma(C a, C b, C c) { return std::fma(a, b, c); }
  static NORMKIT_HD C abs(C a) { return std::abs(a); }
  static NORMKIT_HD C copysign(C a, C sign) { return std::copysign(a, sign); }
  static NORMKIT_HD C below(C a, C b, C then, C otherwise) { return a < b ? then : otherwise; }

  static NORMKIT_HD C divide(C a, C b) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) return __fdividef(a, b);
#endif
    return a / b;
  }

  static NORMKIT_HD C exp(C t) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) return __expf(t);
#endif
    return std::exp(t);
  }

  static NORMKIT_HD C silu(C y) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) {
      const auto [bounded, power, sigmoid] = silu_steps(y);
      return bounded * sigmoid;
    }
#endif
    const C bounded = y < kLeastExponent<C> ? kLeastExponent<C> : y;
    return bounded / (1 + std::exp(-bounded));
  }
};

/// Any activation and its slope, as calls that keep them all out of the caller's code.
template <class C>
NORMKIT_HD_RARE C value_at(C y, Activation activation, C negative_slope) {
  with_activation(activation, [&](auto chosen) {
    y = Activations<ScalarMath<C>>::template value<chosen()>(y, negative_slope);
  });
  return y;
}

template <class C>
NORMKIT_HD_RARE C slope_at(C y, Activation activation, C negative_slope) {
  C slope = 1;
  with_activation(activation, [&](auto chosen) {
    slope = Activations<ScalarMath<C>>::template slope<chosen()>(y, negative_slope);
  });
  return slope;
}

}  // namespace normkit
