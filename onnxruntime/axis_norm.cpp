#include "axis_norm.hpp"

#include <span>

#include "normkit/error.hpp"
#include "normkit/operators.hpp"
#include "tensors.hpp"

namespace normkit::ort {

/// All have one shape.
struct AxisNorm::Operands {
  TensorView x;
  MutableTensorView y;
  Dims axes;
  std::optional<TensorView> addend = std::nullopt;
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  std::optional<MutableTensorView> sum = std::nullopt;
  Ending ending = {};
};

Dims AxisNorm::axes_of(const Dims& shape) const {
  statistics_shape(shape, options_.axes, options_.operation);  // Refuses bad axes.
  if (!options_.includes_later_axes) return options_.axes;
  const std::int64_t first = options_.axes[0];
  Dims axes;
  for (std::int64_t axis = first < 0 ? first : first - shape.size(); axis < 0; ++axis) {
    axes.push_back(axis);
  }
  return axes;
}

Dims AxisNorm::result_shape(const Invocation& invocation, const Dims& shape) const {
  if (!options_.parameters_may_enlarge) return shape;
  Dims result = shape;
  for (const Input which : {kWeight, kBias}) {
    if (const auto given = invocation.input(which)) {
      result = broadcast_shape(options_.operation, result, given->shape);
    }
  }
  if (const auto expansion = invocation.input(kExpansion)) {
    const std::span lengths(static_cast<const std::int64_t*>(expansion->data),
                            static_cast<std::size_t>(element_count(expansion->shape)));
    result = broadcast_shape(options_.operation, result, Dims(lengths, options_.operation));
  }
  return result;
}

std::optional<TensorView> AxisNorm::parameter(const Invocation& invocation, Input which,
                                              const Dims& shape, const Dims& axes) const {
  std::optional<TensorView> given = invocation.input(which);
  if (!given) return std::nullopt;
  if (options_.includes_later_axes && !broadcasts_to(given->shape, shape)) {
    const Dims normalized(std::span(shape.end() - axes.size(), shape.end()));
    const bool is_flattened = given->shape == Dims{element_count(normalized)};
    if (is_flattened) given = TensorView(given->data, given->dtype, normalized);
  }
  return broadcast(options_.operation, which == kWeight ? "the scale" : "the bias", *given, shape);
}

void AxisNorm::apply(const Operands& operands, const Context& context) const {
  const auto& [x, y, axes, addend, weight, bias, given_sum, ending] = operands;
  std::optional<Temporary> unwanted_sum;
  std::optional<MutableTensorView> sum = given_sum;
  if (addend && !sum) sum = unwanted_sum.emplace(x.dtype, x.shape).view();

  if (options_.statistic == Statistic::moments) {
    const auto options = ending.applied_to(LayerNormOptions{weight, bias, axes, options_.eps});
    if (addend && sum) return add_layer_norm(x, *addend, y, *sum, options, context);
    return layer_norm(x, y, options, context);
  }
  if (options_.statistic == Statistic::mean_square) {
    const auto options = ending.applied_to(RmsNormOptions{weight, axes, options_.eps});
    if (addend && sum) return add_rms_norm(x, *addend, y, *sum, options, context);
    return rms_norm(x, y, options, context);
  }
  const int p = options_.statistic == Statistic::l1 ? 1 : 2;
  lp_normalize(x, y, ending.applied_to(LpNormalizeOptions{p, axes, options_.eps}), context);
}

void AxisNorm::run(const Invocation& invocation) const {
  const std::string& operation = options_.operation;
  const Context context = invocation.context();
  const TensorView x = invocation.required_input(kX);
  const std::optional<TensorView> addend = invocation.input(kAddend);
  const Dims shape = addend ? broadcast_shape(operation, x.shape, addend->shape) : x.shape;
  const Dims axes = axes_of(shape);
  const Dims affine_shape = result_shape(invocation, shape);
  const auto weight = parameter(invocation, kWeight, affine_shape, axes);
  const auto bias = parameter(invocation, kBias, affine_shape, axes);
  const Ending ending = options_.ending.with(invocation.input(kScale), invocation.input(kShift));
  const Dims y_shape = ending.result_shape(operation, affine_shape);
  const MutableTensorView y = invocation.required_output(kY, y_shape);

  Operands operands = {.x = broadcast(operation, "x", x, shape),
                       .y = y,
                       .axes = axes,
                       .sum = invocation.output(kSum, shape)};
  if (addend) operands.addend = broadcast(operation, "the addend", *addend, shape);
  if (y_shape == shape) {
    operands.weight = weight;
    operands.bias = bias;
    operands.ending = ending;
    return apply(operands, context);
  }
  const Temporary norm(x.dtype, shape);
  operands.y = norm.view();
  apply(operands, context);
  const auto enlarged = [&](const std::optional<TensorView>& tensor) {
    return tensor ? std::optional(broadcast(operation, "a parameter", *tensor, y_shape)) : tensor;
  };
  multiply_add(broadcast(operation, "x", norm.view(), y_shape), enlarged(weight), enlarged(bias), y,
               context, ending);
}

}  // namespace normkit::ort
