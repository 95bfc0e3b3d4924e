#include "support/number.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace normkit::test {
namespace {

constexpr Format kFloat16 = {.digits = 11, .min_exponent = -14, .max_exponent = 15};
constexpr Format kBfloat16 = {.digits = 8, .min_exponent = -126, .max_exponent = 127};
constexpr Format kFloat32 = {.digits = 24, .min_exponent = -126, .max_exponent = 127};
constexpr Format kFloat64 = {.digits = 53, .min_exponent = -1022, .max_exponent = 1023};
constexpr int kSignBit = 0x8000;

int infinity_bits(const Format& format) { return kSignBit - (1 << (format.digits - 1)); }

std::uint16_t encode(const Format& format, double value) {
  const int fraction_bits = format.digits - 1;
  std::int64_t bits = infinity_bits(format);
  if (std::isnan(value)) {
    bits |= 1 << (fraction_bits - 1);
  } else if (const int exponent = format.exponent(value); exponent <= format.max_exponent) {
    // The implicit bit, and any carry from rounding, add themselves to the exponent field.
    bits = ((exponent - format.min_exponent) << fraction_bits) +
           std::llrint(std::abs(value) * power_of_two(fraction_bits - exponent));
  }
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? kSignBit : 0));
}

double decode(const Format& format, int bits) {
  const int fraction_bits = format.digits - 1;
  const int magnitude = bits & ~kSignBit;
  const double sign = 1 - 2 * (bits >> 15);
  if (magnitude > infinity_bits(format)) return kNan;
  if (magnitude == infinity_bits(format)) return sign * kInfinity;
  const int binade = std::max((magnitude >> fraction_bits) - 1, 0);
  return sign * (magnitude - (binade << fraction_bits)) *
         power_of_two(binade + format.min_exponent - fraction_bits);
}

template <class T>
T read(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void write(std::byte* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

}  // namespace

int Format::exponent(double value) const {
  const auto field = static_cast<int>(std::bit_cast<std::uint64_t>(std::abs(value)) >> 52);
  return std::max(field - 1023, min_exponent);
}

double Format::ulp(double value) const {
  return power_of_two(exponent(value)) * power_of_two(1 - digits);
}

const Format& format_of(DType dtype) {
  if (dtype == DType::float16) return kFloat16;
  if (dtype == DType::bfloat16) return kBfloat16;
  return dtype == DType::float32 ? kFloat32 : kFloat64;
}

double load(DType dtype, const std::byte* element) {
  switch (dtype) {
    case DType::float32:
      return read<float>(element);
    case DType::float64:
      return read<double>(element);
    case DType::int32:
      return read<std::int32_t>(element);
    case DType::int64:
      return static_cast<double>(read<std::int64_t>(element));
    default:
      return decode(format_of(dtype), read<std::uint16_t>(element));
  }
}

void store(DType dtype, std::byte* element, double value) {
  switch (dtype) {
    case DType::float32:
      return write(element, static_cast<float>(value));
    case DType::float64:
      return write(element, value);
    case DType::int32:
      return write(element, static_cast<std::int32_t>(value));
    case DType::int64:
      return write(element, static_cast<std::int64_t>(value));
    default:
      return write(element, encode(format_of(dtype), value));
  }
}

double nearest_finite(DType dtype, Real value) {
  const Real largest = format_of(dtype).largest();
  std::array<std::byte, sizeof(double)> element{};
  store(dtype, element.data(), static_cast<double>(std::clamp(value, -largest, largest)));
  return load(dtype, element.data());
}

}  // namespace normkit::test
