// The operators. Each runs on the device where its tensors live and throws `Error` on bad input.
//
// y has x's shape, with any strides, and may be x itself. `axes` means exactly those
// axes, counted from the end if negative. Statistics outputs are float32 or float64 and have the
// shape `statistics_shape(x.shape, axes)`, with or without the reduced axes.
//
// All that have a y, but `lrn`, take some of a norm's neighbours as options:
//
//     s = x · x_scale + residual
//     n = norm(s) · (weight + weight_offset) + bias
//     y = rope(activation(n · scale + shift)),    values = quantize(y)
//
// y is rounded once, to `dtype`: x's or the sum's unless it is set, to float32 from 16 bits or the
// other way round.
#pragma once

#include <cstdint>
#include <optional>

#include "normkit/context.hpp"
#include "normkit/export.h"
#include "normkit/tensor.hpp"

namespace normkit {

enum class Activation {
  none = 0,
  silu = 1,
  sigmoid = 2,
  tanh = 3,
  relu = 4,
  leaky_relu = 5,  ///< Multiplies what is below 0 by `negative_slope`.
  gelu = 6,
  gelu_tanh = 7,
};

/// activation(array + offset), broadcast against x by NumPy's rule. The array has x's dtype or
/// float32.
struct FusedOperand {
  TensorView array;
  double offset = 0;
  Activation activation = Activation::none;  ///< Leaky ReLU takes the call's `negative_slope`.
};

/// Turns a pair (a, b) of the last axis into (a·cos − b·sin, a·sin + b·cos).
struct Rope {
  /// Their last axis is half the rotated width; further columns of x pass through. The other axes
  /// broadcast against x's, or with `positions` there is one other, which those index.
  TensorView cos;
  TensorView sin;
  /// int32 or int64, broadcast against x without its last axis. One outside the tables gives a row
  /// of NaN.
  std::optional<TensorView> positions = std::nullopt;
  bool interleaved = false;  ///< Column 2i pairs with 2i + 1, and otherwise i with i + half.
};

/// With this the operator's `y` is the values, y / d rounded to nearest even and saturated, and has
/// the dtype float8_e4m3fn, float8_e5m2 or int8. Give `scales` or `scale`.
struct Quantize {
  /// An output of shape (..., blocks): d = max(the block's largest |y|, `min_amax`) / the values'
  /// largest. It is float32, or float8_e8m0fnu, to which d is rounded up.
  std::optional<MutableTensorView> scales = std::nullopt;
  std::int64_t block = 0;  ///< 32, 64 or 128 columns, or 0 for the whole row.
  /// One float32, which is d for all.
  std::optional<TensorView> scale = std::nullopt;
  double min_amax = 1e-10;
  /// An output, written if given: the y that is quantized.
  std::optional<MutableTensorView> unquantized = std::nullopt;
};

struct LpNormalizeOptions {
  int p = 2;  ///< 1 or 2.
  Dims axes = {-1};
  double eps = 0.0;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  std::optional<Quantize> quantize = std::nullopt;  ///< Over the last axis.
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
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  std::optional<FusedOperand> x_scale = std::nullopt;
  std::optional<Rope> rope = std::nullopt;          ///< Over the last axis, and without a residual.
  std::optional<Quantize> quantize = std::nullopt;  ///< Over the last axis.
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
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
};

/// `layer_norm` from the caller's mean and variance, which may have any float type. An infinite
/// variance gives NaN.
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

struct RmsNormOptions {
  /// As for `layer_norm`.
  std::optional<TensorView> weight = std::nullopt;
  Dims axes = {-1};
  double eps = 1e-5;
  /// Added to the weight. With no weight the factor is 1, whatever this is.
  double weight_offset = 0.0;
  /// An output, written if given.
  std::optional<MutableTensorView> rstd = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  std::optional<FusedOperand> x_scale = std::nullopt;
  std::optional<Rope> rope = std::nullopt;          ///< Over the last axis, and without a residual.
  std::optional<Quantize> quantize = std::nullopt;  ///< Over the last axis.
};

/// y = x · rstd · (weight + weight_offset), where rstd = 1/√(mean(x²) + eps).
NORMKIT_API void rms_norm(const TensorView& x, const MutableTensorView& y,
                          const RmsNormOptions& options = {}, const Context& context = {});

/// sum = x · x_scale + residual, and y is `layer_norm` of that sum. All four have one shape. The
/// residual has x's dtype, or float32 beside 16 bits, and the sum has the residual's. Either output
/// may be x or residual, but not the same one.
NORMKIT_API void add_layer_norm(const TensorView& x, const TensorView& residual,
                                const MutableTensorView& y, const MutableTensorView& sum,
                                const LayerNormOptions& options = {}, const Context& context = {});

/// As `add_layer_norm`, with `rms_norm`.
NORMKIT_API void add_rms_norm(const TensorView& x, const TensorView& residual,
                              const MutableTensorView& y, const MutableTensorView& sum,
                              const RmsNormOptions& options = {}, const Context& context = {});

// In the next three x is (N, C, ...), with any number of spatial axes and in any memory order.
// Weight and bias have shape (C,), and x's dtype or float32.

struct GroupNormOptions {
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  double eps = 1e-5;
  Activation activation = Activation::none;
  /// Outputs of shape (N, groups), written if given.
  std::optional<MutableTensorView> mean = std::nullopt;
  std::optional<MutableTensorView> rstd = std::nullopt;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
};

/// `layer_norm` over each of a sample's `groups` runs of channels.
NORMKIT_API void group_norm(const TensorView& x, std::int64_t groups, const MutableTensorView& y,
                            const GroupNormOptions& options = {}, const Context& context = {});

struct InstanceNormOptions {
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  double eps = 1e-5;
  /// Outputs of shape (N, C), written if given.
  std::optional<MutableTensorView> mean = std::nullopt;
  std::optional<MutableTensorView> rstd = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
};

/// `layer_norm` over each channel of each sample.
NORMKIT_API void instance_norm(const TensorView& x, const MutableTensorView& y,
                               const InstanceNormOptions& options = {},
                               const Context& context = {});

struct BatchNormOptions {
  /// Of shape (C,) and any float type. Give both, or neither for the batch's own.
  std::optional<TensorView> mean = std::nullopt;
  std::optional<TensorView> variance = std::nullopt;
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  double eps = 1e-5;
  /// Outputs of shape (C,), written if given: the batch's statistics, or copies of the given ones.
  std::optional<MutableTensorView> used_mean = std::nullopt;
  std::optional<MutableTensorView> used_variance = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  /// Of shape (C,) and any float type, without `mean`. Each becomes (1 − momentum) · itself +
  /// momentum · the batch's, the variance being divided by N − 1.
  std::optional<MutableTensorView> running_mean = std::nullopt;
  std::optional<MutableTensorView> running_variance = std::nullopt;
  double momentum = 0.1;
};

/// `layer_norm`, or `normalize`, over each channel of the whole batch.
NORMKIT_API void batch_norm(const TensorView& x, const MutableTensorView& y,
                            const BatchNormOptions& options = {}, const Context& context = {});

struct MeanVarianceNormalizeOptions {
  Dims axes = {0, 2, 3};
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
};

/// y = (x − mean) / (√variance + 1e-9).
NORMKIT_API void mean_variance_normalize(const TensorView& x, const MutableTensorView& y,
                                         const MeanVarianceNormalizeOptions& options = {},
                                         const Context& context = {});

}  // namespace normkit
