// The gradients of the operators, on the CPU and on CUDA. docs/gradients.md has their error bound.
//
// Each takes dy, the gradient of y, and the forward call's inputs. dy has y's shape and dtype, and
// dx has x's, with any strides; dy may be broadcast. Every output is optional, is overwritten
// rather than added to, and shares no memory with another tensor. `dweight` and `dbias` have a
// shape that the weight could have, and an operand's gradient the operand's; they have any float
// type.
//
// The `saved_` options are the forward call's float64 statistics. They are optional, and spare a
// pass over an x whose groups don't fit on a GPU's chip.
#pragma once

#include <cstdint>
#include <optional>

#include "normkit/operators.hpp"

namespace normkit {

using OptionalOutput = std::optional<MutableTensorView>;

struct OperandGradients {
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
};

/// The divisor counts as a constant where eps is above the norm. `quantize` has no gradient.
NORMKIT_API void lp_normalize_backward(const TensorView& dy, const TensorView& x,
                                       const MutableTensorView& dx,
                                       const LpNormalizeOptions& options = {},
                                       const Context& context = {},
                                       const OperandGradients& gradients = {});

NORMKIT_API void lrn_backward(const TensorView& dy, const TensorView& x, std::int64_t size,
                              const MutableTensorView& dx, const LrnOptions& options = {},
                              const Context& context = {});

struct LayerNormBackwardOptions {
  std::optional<TensorView> weight = std::nullopt;
  Dims axes = {-1};
  double eps = 1e-5;
  OptionalOutput dweight = std::nullopt;
  OptionalOutput dbias = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<TensorView> saved_mean = std::nullopt;
  std::optional<TensorView> saved_rstd = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
  std::optional<FusedOperand> x_scale = std::nullopt;
  OptionalOutput dx_scale = std::nullopt;
  std::optional<Rope> rope = std::nullopt;
  /// Of a fused add: its x, which `dx_scale` needs, and the gradient of its residual.
  std::optional<TensorView> addend = std::nullopt;
  OptionalOutput dresidual = std::nullopt;
};

NORMKIT_API void layer_norm_backward(const TensorView& dy, const TensorView& x,
                                     const OptionalOutput& dx,
                                     const LayerNormBackwardOptions& options = {},
                                     const Context& context = {});

struct RmsNormBackwardOptions {
  std::optional<TensorView> weight = std::nullopt;
  Dims axes = {-1};
  double eps = 1e-5;
  double weight_offset = 0.0;
  OptionalOutput dweight = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<TensorView> saved_rstd = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
  std::optional<FusedOperand> x_scale = std::nullopt;
  OptionalOutput dx_scale = std::nullopt;
  std::optional<Rope> rope = std::nullopt;
  /// Of a fused add: its x, which `dx_scale` needs, and the gradient of its residual.
  std::optional<TensorView> addend = std::nullopt;
  OptionalOutput dresidual = std::nullopt;
};

NORMKIT_API void rms_norm_backward(const TensorView& dy, const TensorView& x,
                                   const OptionalOutput& dx,
                                   const RmsNormBackwardOptions& options = {},
                                   const Context& context = {});

/// `sum` is the forward call's output, and `dsum` its gradient, if it has one. dx may have 16 bits
/// beside a float32 sum. Without `x_scale` it is the residual's gradient too.
NORMKIT_API void add_layer_norm_backward(const TensorView& dy,
                                         const std::optional<TensorView>& dsum,
                                         const TensorView& sum, const OptionalOutput& dx,
                                         const LayerNormBackwardOptions& options = {},
                                         const Context& context = {});

NORMKIT_API void add_rms_norm_backward(const TensorView& dy, const std::optional<TensorView>& dsum,
                                       const TensorView& sum, const OptionalOutput& dx,
                                       const RmsNormBackwardOptions& options = {},
                                       const Context& context = {});

struct GroupNormBackwardOptions {
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  double eps = 1e-5;
  Activation activation = Activation::none;
  OptionalOutput dweight = std::nullopt;
  OptionalOutput dbias = std::nullopt;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<TensorView> saved_mean = std::nullopt;
  std::optional<TensorView> saved_rstd = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
};

NORMKIT_API void group_norm_backward(const TensorView& dy, const TensorView& x, std::int64_t groups,
                                     const OptionalOutput& dx,
                                     const GroupNormBackwardOptions& options = {},
                                     const Context& context = {});

struct InstanceNormBackwardOptions {
  std::optional<TensorView> weight = std::nullopt;
  double eps = 1e-5;
  OptionalOutput dweight = std::nullopt;
  OptionalOutput dbias = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<TensorView> saved_mean = std::nullopt;
  std::optional<TensorView> saved_rstd = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
};

NORMKIT_API void instance_norm_backward(const TensorView& dy, const TensorView& x,
                                        const OptionalOutput& dx,
                                        const InstanceNormBackwardOptions& options = {},
                                        const Context& context = {});

struct BatchNormBackwardOptions {
  /// Those that the forward call was given, which are constants. Neither, if it used the batch's.
  std::optional<TensorView> mean = std::nullopt;
  std::optional<TensorView> variance = std::nullopt;
  std::optional<TensorView> weight = std::nullopt;
  double eps = 1e-5;
  OptionalOutput dweight = std::nullopt;
  OptionalOutput dbias = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<TensorView> saved_mean = std::nullopt;
  std::optional<TensorView> saved_variance = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
};

NORMKIT_API void batch_norm_backward(const TensorView& dy, const TensorView& x,
                                     const OptionalOutput& dx,
                                     const BatchNormBackwardOptions& options = {},
                                     const Context& context = {});

/// With g = dy · weight and x̂ = (x − mean) · rstd, the gradient of a group that is split over
/// devices takes two calls. The first gives each part's `g_sum` and `gx_sum`. Their totals, divided
/// by the whole group's length, are the second's `g_mean` and `gx_mean`.
struct NormalizeBackwardOptions {
  std::optional<TensorView> weight = std::nullopt;
  Dims axes = {-1};
  double eps = 1e-5;
  OptionalOutput dweight = std::nullopt;
  OptionalOutput dbias = std::nullopt;
  /// Σg and Σg·x̂ of each group, shaped as the statistics, in float32 or float64.
  OptionalOutput g_sum = std::nullopt;
  OptionalOutput gx_sum = std::nullopt;
  /// Shaped as the statistics, in any float type. Each is 0 if it is left out.
  std::optional<TensorView> g_mean = std::nullopt;
  std::optional<TensorView> gx_mean = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  std::optional<DType> dtype = std::nullopt;
  std::optional<FusedOperand> scale = std::nullopt;
  std::optional<FusedOperand> shift = std::nullopt;
  OptionalOutput dscale = std::nullopt;
  OptionalOutput dshift = std::nullopt;
};

/// dx = rstd · (g − g_mean − x̂ · gx_mean).
NORMKIT_API void normalize_backward(const TensorView& dy, const TensorView& x,
                                    const TensorView& mean, const TensorView& variance,
                                    const OptionalOutput& dx,
                                    const NormalizeBackwardOptions& options = {},
                                    const Context& context = {});

}  // namespace normkit
