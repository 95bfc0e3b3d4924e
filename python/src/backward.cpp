// The gradients of the operators. `_native.pyi` says how their results are asked for.
#include "normkit/backward.hpp"

#include <algorithm>
#include <cstdint>

#include "binding.hpp"
#include "operators.hpp"

namespace normkit::python {
namespace {

using nb::handle;

template <class Allocate>
OptionalOutput result(Call& call, const char* name, handle wanted, const Allocate& allocate) {
  if (wanted.is(Py_True)) return allocate();
  if (!wanted.is_none() && !wanted.is(Py_False)) return call.output(wanted, name);
  call.skip_result();
  return std::nullopt;
}

OptionalOutput input_gradient(Call& call, handle dx) {
  return result(call, "dx", dx, [&] { return call.output(nb::none()); });
}

MutableTensorView only_gradient(Call& call, handle dx) {
  const OptionalOutput gradient = input_gradient(call, dx);
  if (!gradient) call.argument("dx", dx).refuse_value(ErrorCode::invalid_value, "True or an array");
  return *gradient;
}

// Axes that x lacks are left for the core to refuse.
Dims shape_along(const TensorView& x, const Dims& axes) {
  Dims shape;
  const int rank = x.shape.size();
  for (int axis = 0; axis < rank; ++axis) {
    const auto is_this = [&](std::int64_t given) { return given == axis || given == axis - rank; };
    if (std::ranges::any_of(axes, is_this)) shape.push_back(x.shape[axis]);
  }
  return shape;
}

/// A new one is like `parameter`, or else lies along `axes`.
OptionalOutput parameter_gradient(Call& call, const char* name, handle wanted,
                                  const std::optional<TensorView>& parameter, const Dims& axes) {
  return result(call, name, wanted, [&] {
    if (!parameter) return call.new_result(call.first().dtype, shape_along(call.first(), axes));
    // The core refuses an integer parameter, and in its own name.
    const bool is_integer = parameter->dtype == DType::int32 || parameter->dtype == DType::int64;
    return call.new_result(is_integer ? DType::float32 : parameter->dtype, parameter->shape);
  });
}

/// Asks for dx, dweight and dbias, in that order, and returns dx.
template <class Options>
OptionalOutput affine_gradients(Call& call, Options& options, const Dims& axes, handle dx,
                                handle dweight, handle dbias) {
  const OptionalOutput gradient = input_gradient(call, dx);
  options.dweight = parameter_gradient(call, "dweight", dweight, options.weight, axes);
  options.dbias = parameter_gradient(call, "dbias", dbias, options.weight, axes);
  return gradient;
}

template <class Options>
Options read_options(Call& call, handle weight, handle eps) {
  return {.weight = call.optional_input("weight", weight),
          .eps = read_real(call.argument("eps", eps))};
}

template <class Options>
Options read_options(Call& call, handle weight, handle axis, handle eps) {
  auto options = read_options<Options>(call, weight, eps);
  options.axes = read_axes(call.argument("axis", axis));
  return options;
}

Dims channel_axis() { return {1}; }

nb::object call_lp_normalize(handle dy, handle x, handle p, handle axis, handle eps, handle dx,
                             handle stream) {
  Call call("lp_normalize_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  const LpNormalizeOptions options = read_lp_options(call, p, axis, eps);
  const MutableTensorView gradient = only_gradient(call, dx);
  return call.run([&](const Context& context) {
    lp_normalize_backward(upstream, call.first(), gradient, options, context);
  });
}

nb::object call_lrn(handle dy, handle x, handle size, handle alpha, handle beta, handle bias,
                    handle axis, handle even_window, handle dx, handle stream) {
  Call call("lrn_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  const std::int64_t window = read_integer(call.argument("size", size));
  const LrnOptions options = read_lrn_options(call, alpha, beta, bias, axis, even_window);
  const MutableTensorView gradient = only_gradient(call, dx);
  return call.run([&](const Context& context) {
    lrn_backward(upstream, call.first(), window, gradient, options, context);
  });
}

nb::object call_layer_norm(handle dy, handle x, handle weight, handle axis, handle eps, handle dx,
                           handle dweight, handle dbias, handle stream) {
  Call call("layer_norm_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  auto options = read_options<LayerNormBackwardOptions>(call, weight, axis, eps);
  const OptionalOutput gradient = affine_gradients(call, options, options.axes, dx, dweight, dbias);
  return call.run([&](const Context& context) {
    layer_norm_backward(upstream, call.first(), gradient, options, context);
  });
}

nb::object call_add_layer_norm(handle dy, handle dsum, handle sum, handle weight, handle axis,
                               handle eps, handle dx, handle dweight, handle dbias, handle stream) {
  Call call("add_layer_norm_backward", "sum", sum, stream);
  const TensorView upstream = call.input("dy", dy);
  const std::optional<TensorView> bypass = call.optional_input("dsum", dsum);
  auto options = read_options<LayerNormBackwardOptions>(call, weight, axis, eps);
  const OptionalOutput gradient = affine_gradients(call, options, options.axes, dx, dweight, dbias);
  return call.run([&](const Context& context) {
    add_layer_norm_backward(upstream, bypass, call.first(), gradient, options, context);
  });
}

/// Asks for dx and dweight, in that order, and returns dx.
OptionalOutput rms_gradients(Call& call, RmsNormBackwardOptions& options, handle weight_offset,
                             handle dx, handle dweight) {
  options.weight_offset = read_real(call.argument("weight_offset", weight_offset));
  const OptionalOutput gradient = input_gradient(call, dx);
  options.dweight = parameter_gradient(call, "dweight", dweight, options.weight, options.axes);
  return gradient;
}

nb::object call_rms_norm(handle dy, handle x, handle weight, handle axis, handle eps,
                         handle weight_offset, handle dx, handle dweight, handle stream) {
  Call call("rms_norm_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  auto options = read_options<RmsNormBackwardOptions>(call, weight, axis, eps);
  const OptionalOutput gradient = rms_gradients(call, options, weight_offset, dx, dweight);
  return call.run([&](const Context& context) {
    rms_norm_backward(upstream, call.first(), gradient, options, context);
  });
}

nb::object call_add_rms_norm(handle dy, handle dsum, handle sum, handle weight, handle axis,
                             handle eps, handle weight_offset, handle dx, handle dweight,
                             handle stream) {
  Call call("add_rms_norm_backward", "sum", sum, stream);
  const TensorView upstream = call.input("dy", dy);
  const std::optional<TensorView> bypass = call.optional_input("dsum", dsum);
  auto options = read_options<RmsNormBackwardOptions>(call, weight, axis, eps);
  const OptionalOutput gradient = rms_gradients(call, options, weight_offset, dx, dweight);
  return call.run([&](const Context& context) {
    add_rms_norm_backward(upstream, bypass, call.first(), gradient, options, context);
  });
}

nb::object call_group_norm(handle dy, handle x, handle groups, handle weight, handle bias,
                           handle eps, handle activation, handle dx, handle dweight, handle dbias,
                           handle stream) {
  Call call("group_norm_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  const std::int64_t count = read_integer(call.argument("groups", groups));
  auto options = read_options<GroupNormBackwardOptions>(call, weight, eps);
  options.bias = call.optional_input("bias", bias);
  options.activation = read_activation(call.argument("activation", activation));
  const OptionalOutput gradient =
      affine_gradients(call, options, channel_axis(), dx, dweight, dbias);
  return call.run([&](const Context& context) {
    group_norm_backward(upstream, call.first(), count, gradient, options, context);
  });
}

nb::object call_instance_norm(handle dy, handle x, handle weight, handle eps, handle dx,
                              handle dweight, handle dbias, handle stream) {
  Call call("instance_norm_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  auto options = read_options<InstanceNormBackwardOptions>(call, weight, eps);
  const OptionalOutput gradient =
      affine_gradients(call, options, channel_axis(), dx, dweight, dbias);
  return call.run([&](const Context& context) {
    instance_norm_backward(upstream, call.first(), gradient, options, context);
  });
}

nb::object call_batch_norm(handle dy, handle x, handle mean, handle variance, handle weight,
                           handle eps, handle dx, handle dweight, handle dbias, handle stream) {
  Call call("batch_norm_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  auto options = read_options<BatchNormBackwardOptions>(call, weight, eps);
  options.mean = call.optional_input("mean", mean);
  options.variance = call.optional_input("variance", variance);
  const OptionalOutput gradient =
      affine_gradients(call, options, channel_axis(), dx, dweight, dbias);
  return call.run([&](const Context& context) {
    batch_norm_backward(upstream, call.first(), gradient, options, context);
  });
}

nb::object call_normalize(handle dy, handle x, handle mean, handle variance, handle weight,
                          handle g_mean, handle gx_mean, handle axis, handle eps, handle dx,
                          handle dweight, handle dbias, handle g_sum, handle gx_sum,
                          handle stream) {
  Call call("normalize_backward", "x", x, stream);
  const TensorView upstream = call.input("dy", dy);
  const TensorView given_mean = call.input("mean", mean);
  const TensorView given_variance = call.input("variance", variance);
  auto options = read_options<NormalizeBackwardOptions>(call, weight, axis, eps);
  options.g_mean = call.optional_input("g_mean", g_mean);
  options.gx_mean = call.optional_input("gx_mean", gx_mean);
  const OptionalOutput gradient = affine_gradients(call, options, options.axes, dx, dweight, dbias);
  const auto new_sums = [&] { return call.statistic(options.axes, DType::float64); };
  options.g_sum = result(call, "g_sum", g_sum, new_sums);
  options.gx_sum = result(call, "gx_sum", gx_sum, new_sums);
  return call.run([&](const Context& context) {
    normalize_backward(upstream, call.first(), given_mean, given_variance, gradient, options,
                       context);
  });
}

}  // namespace

void bind_backward(nb::module_& module) {
  bind(module, "lp_normalize_backward", call_lp_normalize);
  bind(module, "lrn_backward", call_lrn);
  bind(module, "layer_norm_backward", call_layer_norm);
  bind(module, "add_layer_norm_backward", call_add_layer_norm);
  bind(module, "rms_norm_backward", call_rms_norm);
  bind(module, "add_rms_norm_backward", call_add_rms_norm);
  bind(module, "group_norm_backward", call_group_norm);
  bind(module, "instance_norm_backward", call_instance_norm);
  bind(module, "batch_norm_backward", call_batch_norm);
  bind(module, "normalize_backward", call_normalize);
}

}  // namespace normkit::python
