// The operators that reduce each group to a statistic and then transform its elements.
#include "normkit/operators.hpp"

#include "core/blend.hpp"
#include "core/normalization.hpp"

namespace normkit {
namespace {

using Channels = Normalization::Channels;

template <class Options>
void set_affine_output(Normalization& op, const MutableTensorView& y, const Options& options) {
  op.set_parameter(kWeight, options.weight);
  op.set_parameter(kBias, options.bias);
  op.set_output(y);
}

/// The rest of LayerNorm, and of each operator that differs from it only in its groups or its load.
template <class Options>
void standardize(Normalization& op, const MutableTensorView& y, const Options& options,
                 const Context& context) {
  set_affine_output(op, y, options);
  op.set_statistic(kMean, "mean", options.mean);
  op.set_statistic(kRstd, "rstd", options.rstd);
  op.run(Statistic::moments, Divisor::eps_under_root, options.eps, context);
}

void divide_by_rms(Normalization& op, const MutableTensorView& y, const RmsNormOptions& options,
                   const Context& context) {
  const Extras extras = op.offset_extras(options.weight_offset);
  if (options.weight) op.extras() = extras;
  op.set_parameter(kWeight, options.weight);
  op.set_output(y);
  op.set_statistic(kRstd, "rstd", options.rstd);
  op.run(Statistic::l2_norm, Divisor::eps_under_root, options.eps, context);
}

}  // namespace

void lp_normalize(const TensorView& x, const MutableTensorView& y,
                  const LpNormalizeOptions& options, const Context& context) {
  Normalization op("lp_normalize", x, options.axes);
  const Statistic norm = op.norm_of_order(options.p);
  op.set_output(y);
  op.run(norm, Divisor::norm, options.eps, context);
}

void layer_norm(const TensorView& x, const MutableTensorView& y, const LayerNormOptions& options,
                const Context& context) {
  Normalization op("layer_norm", x, options.axes);
  standardize(op, y, options, context);
}

void normalize(const TensorView& x, const TensorView& mean, const TensorView& variance,
               const MutableTensorView& y, const NormalizeOptions& options,
               const Context& context) {
  Normalization op("normalize", x, options.axes);
  op.set_statistic(kMean, {"mean", mean});
  op.set_statistic(kVariance, {"variance", variance});
  set_affine_output(op, y, options);
  op.set_statistic(kRstd, "rstd", options.rstd);
  op.take_infinite_variance_as_overflow();
  op.run(Statistic::given, Divisor::eps_under_root, options.eps, context);
}

void moments(const TensorView& x, const MutableTensorView& mean, const MutableTensorView& variance,
             const MomentsOptions& options, const Context& context) {
  Normalization op("moments", x, options.axes);
  op.set_statistic(kMean, {"mean", mean});
  op.set_statistic(kVariance, {"variance", variance});
  op.run(Statistic::moments, Divisor::eps_under_root, 0, context);
}

void rms_norm(const TensorView& x, const MutableTensorView& y, const RmsNormOptions& options,
              const Context& context) {
  Normalization op("rms_norm", x, options.axes);
  divide_by_rms(op, y, options, context);
}

void add_layer_norm(const TensorView& x, const TensorView& residual, const MutableTensorView& y,
                    const MutableTensorView& sum, const LayerNormOptions& options,
                    const Context& context) {
  Normalization op("add_layer_norm", x, options.axes);
  op.set_residual(residual, sum);
  standardize(op, y, options, context);
}

void add_rms_norm(const TensorView& x, const TensorView& residual, const MutableTensorView& y,
                  const MutableTensorView& sum, const RmsNormOptions& options,
                  const Context& context) {
  Normalization op("add_rms_norm", x, options.axes);
  op.set_residual(residual, sum);
  divide_by_rms(op, y, options, context);
}

void group_norm(const TensorView& x, std::int64_t groups, const MutableTensorView& y,
                const GroupNormOptions& options, const Context& context) {
  Normalization op("group_norm", x, Channels::of_each_sample);
  op.set_channel_groups(groups);
  op.extras() = op.activation_extras(options.activation);
  standardize(op, y, options, context);
}

void instance_norm(const TensorView& x, const MutableTensorView& y,
                   const InstanceNormOptions& options, const Context& context) {
  Normalization op("instance_norm", x, Channels::of_each_sample);
  standardize(op, y, options, context);
}

void batch_norm(const TensorView& x, const MutableTensorView& y, const BatchNormOptions& options,
                const Context& context) {
  Normalization op("batch_norm", x, Channels::of_the_batch);
  op.require_both_or_neither(options.mean.has_value(), options.variance.has_value());
  set_affine_output(op, y, options);
  if (!options.mean || !options.variance) {
    op.set_statistic(kMean, "used_mean", options.used_mean);
    op.set_statistic(kVariance, "used_variance", options.used_variance);
    op.run(Statistic::moments, Divisor::eps_under_root, options.eps, context);
    return;
  }

  op.set_statistic(kMean, {"mean", *options.mean});
  op.set_statistic(kVariance, {"variance", *options.variance});
  if (options.used_mean) op.admit_statistic({"used_mean", *options.used_mean});
  if (options.used_variance) op.admit_statistic({"used_variance", *options.used_variance});
  op.run(Statistic::given, Divisor::eps_under_root, options.eps, context);
  if (context.required_scratch_bytes != nullptr) return;
  if (options.used_mean) blend("batch_norm", {&*options.mean}, {}, *options.used_mean, context);
  if (options.used_variance)
    blend("batch_norm", {&*options.variance}, {}, *options.used_variance, context);
}

void mean_variance_normalize(const TensorView& x, const MutableTensorView& y,
                             const MeanVarianceNormalizeOptions& options, const Context& context) {
  constexpr double kEps = 1e-9;
  Normalization op("mean_variance_normalize", x, options.axes);
  op.set_output(y);
  op.run(Statistic::moments, Divisor::eps_beside_root, kEps, context);
}

}  // namespace normkit
