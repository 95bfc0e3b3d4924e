// What ONNX Runtime's own nodes mean. The plug-in has kernels of its own for the Skip forms, and
// takes their arguments from here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/fail.hpp"
#include "normkit/tensor.hpp"

namespace normkit::onnx {

/// The last of ONNX's whose operators are known.
inline constexpr int kLastOpset = 29;

inline constexpr const char* kRuntimeDomain = "com.microsoft";

/// The length of an axis as broadcasting sees it: the last has distance 1.
inline std::int64_t length_from_end(const Dims& shape, int distance) {
  return distance <= shape.size() ? shape[shape.size() - distance] : 1;
}

inline bool broadcasts_to(const Dims& shape, const Dims& target) {
  for (int distance = 1; distance <= shape.size(); ++distance) {
    const std::int64_t length = length_from_end(shape, distance);
    if (length != 1 && length != length_from_end(target, distance)) return false;
  }
  return shape.size() <= target.size();
}

/// SkipLayerNormalization or SkipSimplifiedLayerNormalization: a norm of input + skip + bias along
/// the last axis.
class SkipForm {
 public:
  /// The simplified form has no beta, so its bias comes one earlier.
  enum Input : std::uint8_t { kInput, kSkip, kGamma, kBeta };
  enum Output : std::uint8_t { kOutput, kMean, kRstd, kSum };

  static constexpr float kEpsilon = 1e-12F;

  explicit SkipForm(std::string_view op_type) : is_centred_(op_type == kCentred) {}

  [[nodiscard]] bool is_centred() const { return is_centred_; }
  [[nodiscard]] std::size_t bias_input() const { return is_centred_ ? kBeta + 1 : kBeta; }

  [[nodiscard]] std::string_view op_type() const {
    return is_centred_ ? kCentred : "SkipSimplifiedLayerNormalization";
  }

  /// A skip repeats along the batch.
  void check_skip(const Dims& skip, const Dims& input) const {
    const auto agrees = [&](int distance) {
      return length_from_end(skip, distance) == length_from_end(input, distance);
    };
    if (agrees(1) && agrees(2)) return;
    fail(ErrorCode::invalid_value, op_type(), "skip has shape ", skip,
         ", but must have the last two lengths of input ", input);
  }

  /// Gamma, beta or the bias as a vector. Axes of length 1 may surround it.
  [[nodiscard]] TensorView row_of(std::string_view name, const TensorView& given,
                                  const Dims& input) const {
    const Dims row = {length_from_end(input, 1)};
    TensorView view(given.data, given.dtype, {1}, {}, given.device);
    int long_axes = 0;
    for (int axis = 0; axis < given.shape.size(); ++axis) {
      if (given.shape[axis] == 1) continue;
      ++long_axes;
      view.shape[0] = given.shape[axis];
      if (axis < given.strides.size()) view.strides[0] = given.strides[axis];
    }
    if (long_axes <= 1 && view.shape == row) return view;
    fail(ErrorCode::invalid_value, op_type(), name, " has shape ", given.shape,
         ", but must have shape ", row, ", as a row of input ", input, " has");
  }

 private:
  static constexpr std::string_view kCentred = "SkipLayerNormalization";

  bool is_centred_;
};

}  // namespace normkit::onnx
