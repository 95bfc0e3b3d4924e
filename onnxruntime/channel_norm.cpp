#include "channel_norm.hpp"

namespace normkit::ort {

void ChannelNorm::apply(const Invocation& invocation, const TensorView& x,
                        const MutableTensorView& y, const Ending& ending) const {
  const auto complete = [&](auto options) {
    options.weight = invocation.required_input(kWeight);
    options.bias = invocation.required_input(kBias);
    options.eps = options_.eps;
    return ending.applied_to(options);
  };
  const Context context = invocation.context();
  if (options_.op_type == "GroupNormalization")
    return group_norm(x, options_.groups, y, complete(GroupNormOptions{}), context);
  if (options_.op_type == "InstanceNormalization")
    return instance_norm(x, y, complete(InstanceNormOptions{}), context);
  const BatchNormOptions given = {.mean = invocation.required_input(kMean),
                                  .variance = invocation.required_input(kVariance)};
  batch_norm(x, y, complete(given), context);
}

void ChannelNorm::run(const Invocation& invocation) const {
  const TensorView x = invocation.required_input(kX);
  const Ending ending = options_.ending.with(invocation.input(kScale), invocation.input(kShift));
  const MutableTensorView y =
      invocation.required_output(0, ending.result_shape(options_.op_type, x.shape));
  if (y.shape == x.shape) return apply(invocation, x, y, ending);
  const Temporary norm(x.dtype, x.shape);
  apply(invocation, x, norm.view(), {});
  multiply_add(broadcast(options_.op_type, "X", norm.view(), y.shape), std::nullopt, std::nullopt,
               y, invocation.context(), ending);
}

}  // namespace normkit::ort
