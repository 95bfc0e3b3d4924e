#include "tensors.hpp"

#include <string>

#include "core/intrinsics.hpp"
#include "normkit/error.hpp"

namespace normkit::ort {
std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) {
    if (multiply_overflows(count, length, count)) {
      throw Error(ErrorCode::out_of_memory, "normkit: shape " + to_string(shape) + " is too large");
    }
  }
  return count;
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

Dims Ending::result_shape(std::string_view operation, Dims norm) const {
  if (scale) norm = broadcast_shape(operation, norm, scale->shape);
  return shift ? broadcast_shape(operation, norm, shift->shape) : norm;
}

void multiply_add(const TensorView& x, const std::optional<TensorView>& weight,
                  const std::optional<TensorView>& bias, const MutableTensorView& y,
                  const Context& context, const Ending& ending) {
  // A mean of 0 and a variance of 1 leave x exactly as it is.
  static constexpr float kMean = 0;
  static constexpr float kVariance = 1;
  const Dims rows = statistics_shape(x.shape, {-1});
  const auto for_each_row = [&](const float* value) {
    return broadcast("normkit", "a statistic", TensorView(value, {1}), rows);
  };
  normalize(x, for_each_row(&kMean), for_each_row(&kVariance), y,
            ending.applied_to(NormalizeOptions{.weight = weight, .bias = bias, .eps = 0}), context);
}

}  // namespace normkit::ort
