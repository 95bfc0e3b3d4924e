// A block's divisor, and the bytes of its values and of its scale.
#pragma once

#include "core/layout.hpp"

namespace normkit {

struct QuantizedFormat {
  float largest;
  int mantissa_bits;   ///< 0 for int8.
  int least_exponent;  ///< Of a normal number, with float32's bias.
  std::uint8_t nan;
};

NORMKIT_HD constexpr QuantizedFormat format_of_values(DType dtype) {
  if (dtype == DType::float8_e4m3fn) return {448, 3, 127 - 6, 0x7F};
  if (dtype == DType::float8_e5m2) return {57344, 2, 127 - 14, 0x7F};
  return {127, 0, 0, 0x80};
}

NORMKIT_HD std::uint32_t bits_of(float value) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(value);
#else
  return std::bit_cast<std::uint32_t>(value);
#endif
}

/// The larger of two magnitudes, or a NaN if either is one. Teams reduce with `+`.
template <class C>
struct Largest {
  C magnitude = 0;

  friend NORMKIT_HD Largest operator+(Largest a, Largest b) {
    return a.magnitude < b.magnitude || std::isnan(b.magnitude) ? b : a;
  }
};

template <class C>
NORMKIT_HD float divisor_of_block(C largest, double min_amax, DType values, DType scales) {
  const auto least = static_cast<C>(min_amax);
  auto divisor =
      static_cast<float>((largest < least ? least : largest) / format_of_values(values).largest);
  if (scales == DType::float8_e8m0fnu && divisor <= std::numeric_limits<float>::max()) {
    divisor = divisor <= 0x1p-127F ? 0x1p-127F
                                   : float_from_bits((bits_of(divisor) + 0x7FFFFFU) & 0x7F800000U);
  }
  return divisor <= std::numeric_limits<float>::max() ? divisor
                                                      : std::numeric_limits<float>::quiet_NaN();
}

NORMKIT_HD void write_scale(const Operand& scales, Index at, float divisor) {
  if (scales.dtype == DType::float32) {
    static_cast<float*>(scales.data)[at] = divisor;
  } else {
    static_cast<std::uint8_t*>(scales.data)[at] =
        static_cast<std::uint8_t>(bits_of(divisor) >> 23U);
  }
}

/// As everywhere, 0 / 0 is 0.
template <class C>
NORMKIT_HD float quotient(C y, float divisor) {
  return static_cast<float>(y == 0 && divisor == 0 ? y : y / divisor);
}

/// Rounded to nearest even, and saturated.
NORMKIT_HD std::uint8_t quantized(float value, const QuantizedFormat& format) {
  if (std::isnan(value)) return format.nan;
  const float magnitude = std::abs(value) < format.largest ? std::abs(value) : format.largest;
  if (format.mantissa_bits == 0)
    return static_cast<std::uint8_t>(static_cast<int>(std::rint(std::copysign(magnitude, value))));
  // Beside `unit`, a float32 has just the format's resolution, and its low bits count those steps.
  const int own_exponent = static_cast<int>(bits_of(magnitude) >> 23U);
  const int exponent = own_exponent > format.least_exponent ? own_exponent : format.least_exponent;
  const float unit =
      float_from_bits(static_cast<std::uint32_t>(exponent + 23 - format.mantissa_bits) << 23U);
  const auto below =
      static_cast<std::uint32_t>((exponent - format.least_exponent) << format.mantissa_bits);
  return static_cast<std::uint8_t>((bits_of(magnitude + unit) - bits_of(unit) + below) |
                                   ((bits_of(value) >> 24U) & 0x80U));
}

}  // namespace normkit
