// The float formats, described and converted without any of the library's code.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "normkit/tensor.hpp"
#include "support/real.hpp"

namespace normkit::test {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr std::array kFloatTypes = {DType::float16, DType::bfloat16, DType::float32,
                                           DType::float64};

/// For the exponents of normal doubles.
constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

struct Format {
  int digits;  ///< With the implicit bit.
  int min_exponent;
  int max_exponent;

  [[nodiscard]] constexpr double smallest_normal() const { return power_of_two(min_exponent); }
  [[nodiscard]] constexpr double largest() const {
    return power_of_two(max_exponent) * (2 - power_of_two(1 - digits));
  }
  /// The exponent of `value`'s binade, in which subnormal numbers count as the lowest normal one.
  [[nodiscard]] int exponent(double value) const;
  [[nodiscard]] double ulp(double value) const;
};

const Format& format_of(DType dtype);

/// The type in which the contract expects such an x to be computed.
constexpr DType arithmetic_dtype(DType x) { return statistics_dtype(x); }

double load(DType dtype, const std::byte* element);
/// Rounds to nearest even.
void store(DType dtype, std::byte* element, double value);
/// The nearest finite number of that type; NaN stays NaN.
double nearest_finite(DType dtype, Real value);

}  // namespace normkit::test
