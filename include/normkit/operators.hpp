// The operators. Each runs on the device where its tensors live and throws `Error` on bad input.
//
// y has x's shape and dtype, with any strides, and may be x itself. `axes` means exactly those
// axes, counted from the end if negative. Statistics outputs are float32 or float64 and have the
// shape `statistics_shape(x.shape, axes)`, with or without the reduced axes.
#pragma once

#include <cstdint>
#include <optional>

#include "normkit/context.hpp"
#include "normkit/export.h"
#include "normkit/tensor.hpp"

namespace normkit {

struct LpNormalizeOptions {
  int p = 2;  ///< 1 or 2.
  Dims axes = {-1};
  double eps = 0.0;
};

/// y = x / max(‖x‖ₚ, eps), and 0 where that divisor is 0.
NORMKIT_API void lp_normalize(const TensorView& x, const MutableTensorView& y,
                              const LpNormalizeOptions& options = {}, const Context& context = {});

struct LayerNormOptions {
  /// Of x's dtype or float32. Shaped as the normalized axes, or broadcast against x.
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  Dims axes = {-1};
  double eps = 1e-5;
  /// Outputs, written if given.
  std::optional<MutableTensorView> mean = std::nullopt;
  std::optional<MutableTensorView> rstd = std::nullopt;
};

/// y = (x − mean) · rstd · weight + bias, where rstd = 1/√(variance + eps).
NORMKIT_API void layer_norm(const TensorView& x, const MutableTensorView& y,
                            const LayerNormOptions& options = {}, const Context& context = {});

/// Where an LRN window of even size takes its extra channel: above (ONNX) or below (PyTorch).
enum class EvenWindow { onnx = 0, torch = 1 };

struct LrnOptions {
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1.0;
  std::int64_t axis = 1;
  EvenWindow even_window = EvenWindow::onnx;
};

/// y = x / (bias + alpha/size · Σx²)^beta, summed over `size` neighbouring channels.
NORMKIT_API void lrn(const TensorView& x, std::int64_t size, const MutableTensorView& y,
                     const LrnOptions& options = {}, const Context& context = {});

struct NormalizeOptions {
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  Dims axes = {-1};
  double eps = 1e-5;
  /// An output, written if given.
  std::optional<MutableTensorView> rstd = std::nullopt;
};

/// `layer_norm` from the caller's mean and variance, which may have any float type.
NORMKIT_API void normalize(const TensorView& x, const TensorView& mean, const TensorView& variance,
                           const MutableTensorView& y, const NormalizeOptions& options = {},
                           const Context& context = {});

struct MomentsOptions {
  Dims axes = {-1};
};

/// The mean and the variance (divided by N) of x. Those of an empty group are NaN.
NORMKIT_API void moments(const TensorView& x, const MutableTensorView& mean,
                         const MutableTensorView& variance, const MomentsOptions& options = {},
                         const Context& context = {});

/// The moments of a whole from those of its parts, which are stacked on axis 0; the outputs have
/// the shape of one part. `counts` has an integer or float type and holds one count for each part,
/// on the CPU or on the device of `means`, or one for each mean, on that device. Parts with count 0
/// are ignored.
NORMKIT_API void merge_moments(const TensorView& means, const TensorView& variances,
                               const TensorView& counts, const MutableTensorView& mean,
                               const MutableTensorView& variance, const Context& context = {});

}  // namespace normkit
