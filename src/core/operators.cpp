// The operators that reduce each group to a statistic and then transform its elements.
#include "normkit/operators.hpp"

#include "core/normalization.hpp"

namespace normkit {

void lp_normalize(const TensorView& x, const MutableTensorView& y,
                  const LpNormalizeOptions& options, const Context& context) {
  Normalization op("lp_normalize", x, options.axes);
  if (options.p != 1 && options.p != 2)
    op.call().refuse("p is ", options.p, ", but must be 1 or 2");
  op.set_output(y);
  op.run(options.p == 1 ? Statistic::l1_norm : Statistic::l2_norm, options.eps, context);
}

void layer_norm(const TensorView& x, const MutableTensorView& y, const LayerNormOptions& options,
                const Context& context) {
  Normalization op("layer_norm", x, options.axes);
  op.set_parameter(kWeight, options.weight);
  op.set_parameter(kBias, options.bias);
  op.set_output(y);
  op.set_statistic(kMean, "mean", options.mean);
  op.set_statistic(kRstd, "rstd", options.rstd);
  op.run(Statistic::moments, options.eps, context);
}

void normalize(const TensorView& x, const TensorView& mean, const TensorView& variance,
               const MutableTensorView& y, const NormalizeOptions& options,
               const Context& context) {
  Normalization op("normalize", x, options.axes);
  op.set_statistic(kMean, {"mean", mean});
  op.set_statistic(kVariance, {"variance", variance});
  op.set_parameter(kWeight, options.weight);
  op.set_parameter(kBias, options.bias);
  op.set_output(y);
  op.set_statistic(kRstd, "rstd", options.rstd);
  op.run(Statistic::given, options.eps, context);
}

void moments(const TensorView& x, const MutableTensorView& mean, const MutableTensorView& variance,
             const MomentsOptions& options, const Context& context) {
  Normalization op("moments", x, options.axes);
  op.set_statistic(kMean, {"mean", mean});
  op.set_statistic(kVariance, {"variance", variance});
  op.run(Statistic::moments, 0, context);
}

}  // namespace normkit
