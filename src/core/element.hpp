// The element types, and reading or writing one element whose type is known only at run time.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <type_traits>

#include "core/portable.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// What the kernels know of a type of element. Any other type fails to compile.
template <class T>
struct Traits;

template <DType kType, class Arithmetic>
struct TraitsOf {
  static constexpr DType kDType = kType;
  using Compute = Arithmetic;  ///< The type in which arithmetic is done.
};

template <>
struct Traits<Float16> : TraitsOf<DType::float16, float> {};
template <>
struct Traits<BFloat16> : TraitsOf<DType::bfloat16, float> {};
template <>
struct Traits<float> : TraitsOf<DType::float32, float> {};
template <>
struct Traits<double> : TraitsOf<DType::float64, double> {};

template <class T>
using Compute = typename Traits<T>::Compute;
template <class T>
inline constexpr DType kDTypeOf = Traits<T>::kDType;

/// The core has refused any other type than a back end asks for here.
[[noreturn]] NORMKIT_HD void stop_at_unknown_type() {
#ifdef __CUDA_ARCH__
  __builtin_unreachable();
#else
  std::abort();
#endif
}

/// Calls `function` with a value of the float type that `dtype` names.
template <class Function>
decltype(auto) with_float_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float16:
      return function(Float16{});
    case DType::bfloat16:
      return function(BFloat16{});
    case DType::float32:
      return function(float{});
    case DType::float64:
      return function(double{});
    default:
      stop_at_unknown_type();
  }
}

NORMKIT_HD float float_from_bits(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

NORMKIT_HD float widen(float value) { return value; }
NORMKIT_HD double widen(double value) { return value; }
NORMKIT_HD float widen(BFloat16 value) { return float_from_bits(std::uint32_t{value.bits} << 16U); }
NORMKIT_HD float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const std::uint32_t magnitude = value.bits & 0x7FFFU;
  const std::uint32_t rebias = magnitude >= 0x7C00U ? 224U << 23U : 112U << 23U;
  const float wide = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                        : float_from_bits((magnitude << 13U) + rebias);
  return magnitude == value.bits ? wide : -wide;
#endif
}

/// Element `at` of a float array, exact if C is at least as wide.
template <class C>
NORMKIT_HD C read_float(const void* data, DType dtype, Index at) {
  if (dtype == DType::float32) return static_cast<const float*>(data)[at];
  if (dtype == DType::float64) return static_cast<C>(static_cast<const double*>(data)[at]);
  if (dtype == DType::float16) return widen(static_cast<const Float16*>(data)[at]);
  if (dtype == DType::bfloat16) return widen(static_cast<const BFloat16*>(data)[at]);
  stop_at_unknown_type();
}

NORMKIT_HD double read_number(const void* data, DType dtype, Index at) {
  if (dtype == DType::int32) return static_cast<const std::int32_t*>(data)[at];
  if (dtype == DType::int64) return static_cast<double>(static_cast<const std::int64_t*>(data)[at]);
  return read_float<double>(data, dtype, at);
}

/// Statistics outputs are float32 or float64.
NORMKIT_HD void write_statistic(void* data, DType dtype, Index at, double value) {
  if (dtype == DType::float32) {
    // A value that only rounding has carried past the largest number becomes that number.
    constexpr double kLargest = std::numeric_limits<float>::max();
    const bool is_just_past = std::abs(value) > kLargest && std::abs(value) < kLargest * (1 + 1e-6);
    static_cast<float*>(data)[at] =
        static_cast<float>(is_just_past ? std::copysign(kLargest, value) : value);
  } else if (dtype == DType::float64) {
    static_cast<double*>(data)[at] = value;
  } else {
    stop_at_unknown_type();
  }
}

/// To nearest even.
template <class T>
NORMKIT_HD T narrow_number(Compute<T> value) {
  if constexpr (sizeof(T) > 2) {
    return value;
  } else {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    T rounded;
    if constexpr (std::is_same_v<T, Float16>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
    } else {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
    }
    return rounded;
#else
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
    const auto without = [](std::uint32_t word, unsigned dropped) {
      return (word + (1U << (dropped - 1)) - 1 + ((word >> dropped) & 1U)) >> dropped;
    };
    std::uint32_t rounded = 0x7FFFU;
    if (std::is_same_v<T, BFloat16> && !std::isnan(value)) {
      rounded = without(magnitude, 16);
    } else if (std::abs(value) < 0x1p-14F) {
      // Beside one half, a float32 has just the resolution of a float16 subnormal.
      rounded = std::bit_cast<std::uint32_t>(std::abs(value) + 0.5F) & 0x7FFU;
    } else if (!std::isnan(value)) {
      rounded = std::abs(value) < 65536 ? without(magnitude - (112U << 23U), 13) : 0x7C00U;
    }
    return {static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | rounded)};
#endif
  }
}

/// A 16-bit element is rounded by way of float32.
NORMKIT_HD void write_float(void* data, DType dtype, Index at, double value) {
  if (dtype == DType::float16) {
    static_cast<Float16*>(data)[at] = narrow_number<Float16>(static_cast<float>(value));
  } else if (dtype == DType::bfloat16) {
    static_cast<BFloat16*>(data)[at] = narrow_number<BFloat16>(static_cast<float>(value));
  } else {
    write_statistic(data, dtype, at, value);
  }
}

}  // namespace normkit
