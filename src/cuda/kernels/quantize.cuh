// A unit's quantized bytes.
#pragma once

#include <cuda_fp8.h>

#include "cuda/kernels/units.cuh"

namespace normkit::cuda {

/// NaN if any value is.
template <class C>
NORMKIT_DEVICE C largest_magnitude(const UnitOf<C>& values) {
  C largest = 0;
#pragma unroll
  for (const C value : values) {
    if constexpr (std::is_same_v<C, float>) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(value)));
    } else {
      largest = (Largest<C>{largest} + Largest<C>{fabs(value)}).magnitude;
    }
  }
  return largest;
}

template <class C>
__device__ __noinline__ uint2 quantize_carefully(const UnitOf<C> y, float divisor, DType dtype) {
  std::array<std::uint32_t, 2> words{};
#pragma unroll
  for (int j = 0; j < kUnit; ++j)
    words[j / 4] |= std::uint32_t{quantized(quotient(y[j], divisor), format_of_values(dtype))}
                    << (8 * (j % 4));
  return {words[0], words[1]};
}

class Quantizer {
 public:
  NORMKIT_DEVICE explicit Quantizer(float divisor) : divisor_(divisor) {
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse_) : "f"(divisor));
    inverse_ = fmaf(inverse_, fmaf(-divisor, inverse_, 1), inverse_);
    limit_ = divisor > 0x1p-60F && divisor < 0x1p60F ? divisor * 0x1p20F : -1;
  }

  /// `largest` is at least the unit's largest magnitude.
  template <class C>
  [[nodiscard]] NORMKIT_DEVICE uint2 bytes_of(UnitOf<C> y, C largest, DType dtype) const {
    if constexpr (std::is_same_v<C, float>) {
      if (largest <= limit_) [[likely]] {
        // These are the steps of an IEEE division, in a range where it needs no others.
#pragma unroll
        for (float& value : y) {
          const float estimate = value * inverse_;
          value = fmaf(-fmaf(estimate, divisor_, -value), inverse_, estimate);
        }
        if (dtype == DType::float8_e4m3fn) return to_fp8(y, __NV_E4M3);
        return dtype == DType::int8 ? to_int8(y, largest * inverse_ > 127.25F)
                                    : to_fp8(y, __NV_E5M2);
      }
    }
    return quantize_carefully(y, divisor_, dtype);
  }

 private:
  static NORMKIT_DEVICE uint2 to_fp8(const UnitOf<float>& values, __nv_fp8_interpretation_t kind) {
    const auto two = [&](int j) -> std::uint32_t {
      return __nv_cvt_float2_to_fp8x2({values[j], values[j + 1]}, __NV_SATFINITE, kind);
    };
    return {two(0) | (two(2) << 16U), two(4) | (two(6) << 16U)};
  }

  static NORMKIT_DEVICE uint2 to_int8(UnitOf<float> values, bool saturates) {
    if (saturates) {
#pragma unroll
      for (float& value : values) value = fminf(fmaxf(value, -127), 127);
    }
    // Beside 1.5 · 2²³, a float32 is a whole number, which its low byte holds.
    const auto one = [&](int j) { return __float_as_uint(values[j] + 0x1.8p23F); };
    const auto two = [&](int j) { return __byte_perm(one(j), one(j + 1), 0x40); };
    return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
  }

  float divisor_;
  float inverse_;
  float limit_;
};

}  // namespace normkit::cuda
