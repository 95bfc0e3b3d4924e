// A unit's quantized bytes.
#pragma once

#include <cuda_fp8.h>

#include "cuda/kernels/units.cuh"

namespace normkit::cuda {

/// As `Largest`, in one instruction: as integers magnitudes keep their order, and a NaN is the
/// largest.
template <class C>
struct LargestBits {
  using Bits = std::conditional_t<sizeof(C) == 4, unsigned, unsigned long long>;
  Bits bits = 0;

  [[nodiscard]] NORMKIT_DEVICE C magnitude() const { return __builtin_bit_cast(C, bits); }
  friend NORMKIT_DEVICE LargestBits operator+(LargestBits a, LargestBits b) {
    return {max(a.bits, b.bits)};
  }

  static NORMKIT_DEVICE LargestBits of(const UnitOf<C>& values) {
    if constexpr (std::is_same_v<C, float>) {
      float largest = 0;
#pragma unroll
      for (const C value : values) largest = max_or_nan(largest, fabsf(value));
      return {__float_as_uint(largest)};
    } else {
      LargestBits largest;
#pragma unroll
      for (const C value : values)
        largest = largest + LargestBits{__builtin_bit_cast(Bits, value) << 1U >> 1U};
      return largest;
    }
  }
};

template <class C>
__device__ __noinline__ uint2 quantize_carefully(const UnitOf<C> y, float divisor, DType dtype) {
  std::array<std::uint32_t, 2> words{};
#pragma unroll
  for (int j = 0; j < kUnit; ++j)
    words[j / 4] |= std::uint32_t{quantized(quotient(y[j], divisor), format_of_values(dtype))}
                    << (8 * (j % 4));
  return {words[0], words[1]};
}

NORMKIT_DEVICE uint2 to_fp8(const UnitOf<float>& values, __nv_fp8_interpretation_t kind) {
  const auto two = [&](int j) -> std::uint32_t {
    return __nv_cvt_float2_to_fp8x2({values[j], values[j + 1]}, __NV_SATFINITE, kind);
  };
  return {two(0) | (two(2) << 16U), two(4) | (two(6) << 16U)};
}

NORMKIT_DEVICE uint2 to_int8(const UnitOf<float>& values) {
  // Beside 1.5 · 2²³, a float32 is a whole number, which its low byte holds.
  const auto one = [&](int j) { return __float_as_uint(values[j] + 0x1.8p23F); };
  const auto two = [&](int j) { return __byte_perm(one(j), one(j + 1), 0x40); };
  return {__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410)};
}

/// Each unit has its own divisor and largest magnitude.
template <class C, std::size_t kUnits>
NORMKIT_DEVICE std::array<uint2, kUnits> quantize_units(
    std::array<UnitOf<C>, kUnits>& y, const std::array<float, kUnits>& divisors,
    const std::array<LargestBits<C>, kUnits>& largest, DType dtype) {
  std::array<uint2, kUnits> bytes;
  const auto convert = [&](const auto& to_bytes) {
#pragma unroll
    for (std::size_t k = 0; k < kUnits; ++k) bytes[k] = to_bytes(k);
    return bytes;
  };
  if constexpr (std::is_same_v<C, float>) {
    bool is_in_range = true;
    bool saturates = false;
#pragma unroll
    for (std::size_t k = 0; k < kUnits; ++k) {
      is_in_range &= (divisors[k] > 0x1p-60F) & (divisors[k] < 0x1p60F) &
                     (largest[k].magnitude() <= divisors[k] * 0x1p20F);
      saturates |= largest[k].magnitude() > divisors[k] * 127.25F;
    }
    if (is_in_range) [[likely]] {
#pragma unroll
      for (std::size_t k = 0; k < kUnits; ++k) {
        // These are the steps of an IEEE division, in a range where it needs no others.
        float inverse;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(divisors[k]));
        inverse = fmaf(inverse, fmaf(-divisors[k], inverse, 1), inverse);
#pragma unroll
        for (float& value : y[k]) {
          const float estimate = value * inverse;
          value = fmaf(-fmaf(estimate, divisors[k], -value), inverse, estimate);
        }
      }
      if (dtype == DType::float8_e4m3fn)
        return convert([&](std::size_t k) { return to_fp8(y[k], __NV_E4M3); });
      if (dtype != DType::int8)
        return convert([&](std::size_t k) { return to_fp8(y[k], __NV_E5M2); });
      if (saturates) {
#pragma unroll
        for (UnitOf<C>& unit : y) {
#pragma unroll
          for (float& value : unit) value = fminf(fmaxf(value, -127), 127);
        }
      }
      return convert([&](std::size_t k) { return to_int8(y[k]); });
    }
  }
  return convert([&](std::size_t k) { return quantize_carefully(y[k], divisors[k], dtype); });
}

}  // namespace normkit::cuda
