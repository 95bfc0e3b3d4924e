#include "tensors.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <string>

#include "normkit/error.hpp"
#include "normkit/operators.hpp"

namespace normkit::ort {
namespace {

double from_float16(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0) magnitude = std::ldexp(fraction, -24);
  if (exponent == 31) {
    using Limits = std::numeric_limits<double>;
    magnitude = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
  }
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

template <class Element>
Element read(const TensorView& tensor, std::int64_t position) {
  return static_cast<const Element*>(tensor.data)[position];
}

}  // namespace

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) {
    if (__builtin_mul_overflow(count, length, &count)) {
      throw Error(ErrorCode::out_of_memory, "normkit: shape " + to_string(shape) + " is too large");
    }
  }
  return count;
}

double element_at(const TensorView& tensor, std::int64_t position) {
  switch (tensor.dtype) {
    case DType::float16:
      return from_float16(read<std::uint16_t>(tensor, position));
    case DType::bfloat16:
      return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(tensor, position)} << 16);
    case DType::float32:
      return read<float>(tensor, position);
    case DType::int32:
      return read<std::int32_t>(tensor, position);
    case DType::int64:
      return static_cast<double>(read<std::int64_t>(tensor, position));
    default:
      return read<double>(tensor, position);
  }
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  for (int distance = 1; distance <= shape.size(); ++distance) {
    const std::int64_t length = length_from_end(shape, distance);
    if (length != 1 && length != length_from_end(target, distance)) return false;
  }
  return shape.size() <= target.size();
}

Dims broadcast_shape(std::string_view operation, const Dims& a, const Dims& b) {
  Dims shape;
  for (int distance = std::max(a.size(), b.size()); distance >= 1; --distance) {
    const std::int64_t length = length_from_end(a, distance);
    shape.push_back(length == 1 ? length_from_end(b, distance) : length);
  }
  if (!broadcasts_to(b, shape)) {
    throw Error(ErrorCode::invalid_value, std::string(operation) + ": shapes " + to_string(a) +
                                              " and " + to_string(b) +
                                              " must broadcast, but don't");
  }
  return shape;
}

TensorView broadcast(std::string_view operation, std::string_view name, const TensorView& tensor,
                     const Dims& target) {
  if (!broadcasts_to(tensor.shape, target)) {
    throw Error(ErrorCode::invalid_value, std::string(operation) + ": " + std::string(name) +
                                              " has shape " + to_string(tensor.shape) +
                                              ", but must broadcast to " + to_string(target));
  }
  Dims strides;
  for (int distance = target.size(); distance >= 1; --distance) {
    const bool repeats = length_from_end(tensor.shape, distance) == 1;
    strides.push_back(repeats ? 0 : length_from_end(tensor.strides, distance));
  }
  return {tensor.data, tensor.dtype, target, strides};
}

void multiply_add(const TensorView& x, const std::optional<TensorView>& weight,
                  const std::optional<TensorView>& bias, const MutableTensorView& y,
                  const Context& context) {
  // A mean of 0 and a variance of 1 leave x exactly as it is.
  static constexpr float kMean = 0;
  static constexpr float kVariance = 1;
  const Dims rows = statistics_shape(x.shape, {-1});
  const auto for_each_row = [&](const float* value) {
    return broadcast("normkit", "a statistic", TensorView(value, {1}), rows);
  };
  normalize(x, for_each_row(&kMean), for_each_row(&kVariance), y,
            {.weight = weight, .bias = bias, .eps = 0}, context);
}

}  // namespace normkit::ort
