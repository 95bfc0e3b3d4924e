// Each function hands its positional tensors and its options struct to the table of operators.
#include "normkit/operators.hpp"

#include "core/fail.hpp"
#include "normkit/backward.hpp"
#include "normkit/table.hpp"

namespace normkit {
namespace {

using Input = const TensorView&;
using Output = const MutableTensorView&;

/// `count` is the positional `groups` or `size`.
Arguments call(OperatorName name, std::int64_t count = 0) {
  Arguments arguments(name.op);
  arguments.settings.groups = arguments.settings.size = count;
  return arguments;
}

/// Sets y, which under `quantize` is the values.
template <class Options>
void run_rows(Arguments& arguments, Output y, const Options& options, const Context& context) {
  if (!options.quantize) return run(arguments.set(kY, y).take(options), context);
  const Quantize& quantize = *options.quantize;
  Settings& settings = arguments.settings;
  // Any other type is then refused by name.
  settings.values_dtype = y.dtype == DType::int8 ? 2 : y.dtype == DType::float8_e5m2 ? 1 : 0;
  settings.scale_dtype = quantize.scales && quantize.scales->dtype == DType::float8_e8m0fnu ? 1 : 0;
  settings.block = quantize.block;
  settings.min_amax = quantize.min_amax;
  arguments.set(kValues, y).set(kScales, quantize.scales).set(kGivenScale, quantize.scale);
  run(arguments.set(kY, quantize.unquantized).take(options), context);
}

}  // namespace

void lp_normalize(Input x, Output y, const LpNormalizeOptions& options, const Context& context) {
  run_rows(call("lp_normalize").set(kX, x), y, options, context);
}

void layer_norm(Input x, Output y, const LayerNormOptions& options, const Context& context) {
  run_rows(call("layer_norm").set(kX, x), y, options, context);
}

void lrn(Input x, std::int64_t size, Output y, const LrnOptions& options, const Context& context) {
  run(call("lrn", size).set(kX, x).set(kY, y).take(options), context);
}

void normalize(Input x, Input mean, Input variance, Output y, const NormalizeOptions& options,
               const Context& context) {
  run(call("normalize")
          .set(kX, x)
          .set(kMean, mean)
          .set(kVariance, variance)
          .set(kY, y)
          .take(options),
      context);
}

void moments(Input x, Output mean, Output variance, const MomentsOptions& options,
             const Context& context) {
  run(call("moments").set(kX, x).set(kMean, mean).set(kVariance, variance).take(options), context);
}

void merge_moments(Input means, Input variances, Input counts, Output mean, Output variance,
                   const Context& context) {
  run(call("merge_moments")
          .set(kX, means)
          .set(kVariances, variances)
          .set(kCounts, counts)
          .set(kMean, mean)
          .set(kVariance, variance),
      context);
}

void rms_norm(Input x, Output y, const RmsNormOptions& options, const Context& context) {
  run_rows(call("rms_norm").set(kX, x), y, options, context);
}

void add_layer_norm(Input x, Input residual, Output y, Output sum, const LayerNormOptions& options,
                    const Context& context) {
  run_rows(call("add_layer_norm").set(kAddend, x).set(kResidual, residual).set(kX, sum), y, options,
           context);
}

void add_rms_norm(Input x, Input residual, Output y, Output sum, const RmsNormOptions& options,
                  const Context& context) {
  run_rows(call("add_rms_norm").set(kAddend, x).set(kResidual, residual).set(kX, sum), y, options,
           context);
}

void group_norm(Input x, std::int64_t groups, Output y, const GroupNormOptions& options,
                const Context& context) {
  run(call("group_norm", groups).set(kX, x).set(kY, y).take(options), context);
}

void instance_norm(Input x, Output y, const InstanceNormOptions& options, const Context& context) {
  run(call("instance_norm").set(kX, x).set(kY, y).take(options), context);
}

void batch_norm(Input x, Output y, const BatchNormOptions& options, const Context& context) {
  run(call("batch_norm").set(kX, x).set(kY, y).take(options), context);
}

void mean_variance_normalize(Input x, Output y, const MeanVarianceNormalizeOptions& options,
                             const Context& context) {
  run(call("mean_variance_normalize").set(kX, x).set(kY, y).take(options), context);
}

void lp_normalize_backward(Input dy, Input x, Output dx, const LpNormalizeOptions& options,
                           const Context& context, const OperandGradients& gradients) {
  if (options.quantize) {
    fail(ErrorCode::invalid_value, "lp_normalize_backward",
         "quantize is given, but has no gradient");
  }
  run(call("lp_normalize_backward")
          .set(kDy, dy)
          .set(kX, x)
          .set(kDx, dx)
          .take(options)
          .take(gradients),
      context);
}

void lrn_backward(Input dy, Input x, std::int64_t size, Output dx, const LrnOptions& options,
                  const Context& context) {
  run(call("lrn_backward", size).set(kDy, dy).set(kX, x).set(kDx, dx).take(options), context);
}

void layer_norm_backward(Input dy, Input x, const OptionalOutput& dx,
                         const LayerNormBackwardOptions& options, const Context& context) {
  run(call("layer_norm_backward").set(kDy, dy).set(kX, x).set(kDx, dx).take(options), context);
}

void rms_norm_backward(Input dy, Input x, const OptionalOutput& dx,
                       const RmsNormBackwardOptions& options, const Context& context) {
  run(call("rms_norm_backward").set(kDy, dy).set(kX, x).set(kDx, dx).take(options), context);
}

void add_layer_norm_backward(Input dy, const std::optional<TensorView>& dsum, Input sum,
                             const OptionalOutput& dx, const LayerNormBackwardOptions& options,
                             const Context& context) {
  run(call("add_layer_norm_backward")
          .set(kDy, dy)
          .set(kDsum, dsum)
          .set(kX, sum)
          .set(kDx, dx)
          .take(options),
      context);
}

void add_rms_norm_backward(Input dy, const std::optional<TensorView>& dsum, Input sum,
                           const OptionalOutput& dx, const RmsNormBackwardOptions& options,
                           const Context& context) {
  run(call("add_rms_norm_backward")
          .set(kDy, dy)
          .set(kDsum, dsum)
          .set(kX, sum)
          .set(kDx, dx)
          .take(options),
      context);
}

void group_norm_backward(Input dy, Input x, std::int64_t groups, const OptionalOutput& dx,
                         const GroupNormBackwardOptions& options, const Context& context) {
  run(call("group_norm_backward", groups).set(kDy, dy).set(kX, x).set(kDx, dx).take(options),
      context);
}

void instance_norm_backward(Input dy, Input x, const OptionalOutput& dx,
                            const InstanceNormBackwardOptions& options, const Context& context) {
  run(call("instance_norm_backward").set(kDy, dy).set(kX, x).set(kDx, dx).take(options), context);
}

void batch_norm_backward(Input dy, Input x, const OptionalOutput& dx,
                         const BatchNormBackwardOptions& options, const Context& context) {
  run(call("batch_norm_backward").set(kDy, dy).set(kX, x).set(kDx, dx).take(options), context);
}

void normalize_backward(Input dy, Input x, Input mean, Input variance, const OptionalOutput& dx,
                        const NormalizeBackwardOptions& options, const Context& context) {
  run(call("normalize_backward")
          .set(kDy, dy)
          .set(kX, x)
          .set(kMean, mean)
          .set(kVariance, variance)
          .set(kDx, dx)
          .take(options),
      context);
}

}  // namespace normkit
