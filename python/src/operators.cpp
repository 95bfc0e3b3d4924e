#include "operators.hpp"

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "binding.hpp"

namespace normkit::python {
namespace {

using nb::handle;

nb::object call_lp_normalize(handle x, handle p, handle axis, handle eps, handle out,
                             handle stream) {
  Call call("lp_normalize", "x", x, stream);
  const LpNormalizeOptions options = read_lp_options(call, p, axis, eps);
  const MutableTensorView y = call.output(out);
  return call.run([&](const Context& context) { lp_normalize(call.first(), y, options, context); });
}

template <class Options>
Options read_affine_options(Call& call, handle weight, handle bias, handle axis, handle eps) {
  return {.weight = call.optional_input("weight", weight),
          .bias = call.optional_input("bias", bias),
          .axes = read_axes(call.argument("axis", axis)),
          .eps = read_real(call.argument("eps", eps))};
}

nb::object call_layer_norm(handle x, handle weight, handle bias, handle axis, handle eps,
                           handle return_stats, handle out, handle stream) {
  Call call("layer_norm", "x", x, stream);
  auto options = read_affine_options<LayerNormOptions>(call, weight, bias, axis, eps);
  const MutableTensorView y = call.output(out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    options.mean = call.statistic(options.axes);
    options.rstd = call.statistic(options.axes);
  }
  return call.run([&](const Context& context) { layer_norm(call.first(), y, options, context); });
}

nb::object call_lrn(handle x, handle size, handle alpha, handle beta, handle bias, handle axis,
                    handle even_window, handle out, handle stream) {
  Call call("lrn", "x", x, stream);
  const std::int64_t window = read_integer(call.argument("size", size));
  const LrnOptions options = read_lrn_options(call, alpha, beta, bias, axis, even_window);
  const MutableTensorView y = call.output(out);
  return call.run([&](const Context& context) { lrn(call.first(), window, y, options, context); });
}

nb::object call_normalize(handle x, handle mean, handle variance, handle weight, handle bias,
                          handle axis, handle eps, handle return_stats, handle out, handle stream) {
  Call call("normalize", "x", x, stream);
  const TensorView given_mean = call.input("mean", mean);
  const TensorView given_variance = call.input("variance", variance);
  auto options = read_affine_options<NormalizeOptions>(call, weight, bias, axis, eps);
  const MutableTensorView y = call.output(out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    options.rstd = call.statistic(options.axes);
  }
  return call.run([&](const Context& context) {
    normalize(call.first(), given_mean, given_variance, y, options, context);
  });
}

nb::object call_moments(handle x, handle axis, handle dtype, handle stream) {
  Call call("moments", "x", x, stream);
  const MomentsOptions options{.axes = read_axes(call.argument("axis", axis))};
  std::optional<DType> result_dtype;
  if (!dtype.is_none()) {
    result_dtype = read_statistics_dtype(call.argument("dtype", dtype));
  } else if (call.first().device.kind != DeviceKind::webgpu &&
             library_of(call.argument("x", x)).has_float64()) {
    result_dtype = DType::float64;
  }
  const MutableTensorView mean = call.statistic(options.axes, result_dtype);
  const MutableTensorView variance = call.statistic(options.axes, result_dtype);
  return call.run(
      [&](const Context& context) { moments(call.first(), mean, variance, options, context); });
}

// Counts given as a list or tuple are stored in `listed`.
TensorView read_counts(Call& call, handle counts, std::vector<std::int64_t>& listed) {
  if (!is_list_or_tuple(counts)) return call.input("counts", counts);
  for (const handle count : counts) {
    listed.push_back(read_integer(call.argument("an element of counts", count)));
  }
  return {listed.data(), DType::int64, {static_cast<std::int64_t>(listed.size())}};
}

nb::object call_merge_moments(handle means, handle variances, handle counts, handle stream) {
  Call call("merge_moments", "means", means, stream);
  const TensorView part_variances = call.input("variances", variances);
  std::vector<std::int64_t> listed_counts;
  const TensorView part_counts = read_counts(call, counts, listed_counts);

  const Dims& stacked = call.first().shape;
  const Dims shape(std::span(stacked.begin() + (stacked.empty() ? 0 : 1), stacked.end()));
  const DType dtype = statistics_dtype(part_variances.dtype == DType::float64 ? DType::float64
                                                                              : call.first().dtype);
  const MutableTensorView mean = call.new_result(dtype, shape);
  const MutableTensorView variance = call.new_result(dtype, shape);
  return call.run([&](const Context& context) {
    merge_moments(call.first(), part_variances, part_counts, mean, variance, context);
  });
}

RmsNormOptions read_rms_options(Call& call, handle weight, handle axis, handle eps,
                                handle weight_offset) {
  return {.weight = call.optional_input("weight", weight),
          .axes = read_axes(call.argument("axis", axis)),
          .eps = read_real(call.argument("eps", eps)),
          .weight_offset = read_real(call.argument("weight_offset", weight_offset))};
}

nb::object call_rms_norm(handle x, handle weight, handle axis, handle eps, handle weight_offset,
                         handle return_stats, handle out, handle stream) {
  Call call("rms_norm", "x", x, stream);
  RmsNormOptions options = read_rms_options(call, weight, axis, eps, weight_offset);
  const MutableTensorView y = call.output(out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    options.rstd = call.statistic(options.axes);
  }
  return call.run([&](const Context& context) { rms_norm(call.first(), y, options, context); });
}

struct FusedOutputs {
  MutableTensorView y;
  MutableTensorView sum;
};

FusedOutputs fused_outputs(Call& call, handle out) {
  if (out.is_none()) return {.y = call.output(out), .sum = call.output(out)};
  const Argument pair = call.argument("out", out);
  if (!is_list_or_tuple(out)) {
    pair.refuse(ErrorCode::invalid_type, std::string("has type ") + Py_TYPE(out.ptr())->tp_name +
                                             ", but must be a pair of arrays, for y and the sum");
  }
  if (nb::len(out) != 2) {
    pair.refuse(ErrorCode::invalid_value, "has length " + std::to_string(nb::len(out)) +
                                              ", but must be a pair of arrays, for y and the sum");
  }
  const nb::object y = out[0];
  const nb::object sum = out[1];
  return {.y = call.output(y, "out[0]"), .sum = call.output(sum, "out[1]")};
}

nb::object call_add_layer_norm(handle x, handle residual, handle weight, handle bias, handle axis,
                               handle eps, handle return_stats, handle out, handle stream) {
  Call call("add_layer_norm", "x", x, stream);
  const TensorView addend = call.input("residual", residual);
  auto options = read_affine_options<LayerNormOptions>(call, weight, bias, axis, eps);
  const FusedOutputs outputs = fused_outputs(call, out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    options.mean = call.statistic(options.axes);
    options.rstd = call.statistic(options.axes);
  }
  return call.run([&](const Context& context) {
    add_layer_norm(call.first(), addend, outputs.y, outputs.sum, options, context);
  });
}

nb::object call_add_rms_norm(handle x, handle residual, handle weight, handle axis, handle eps,
                             handle weight_offset, handle return_stats, handle out, handle stream) {
  Call call("add_rms_norm", "x", x, stream);
  const TensorView addend = call.input("residual", residual);
  RmsNormOptions options = read_rms_options(call, weight, axis, eps, weight_offset);
  const FusedOutputs outputs = fused_outputs(call, out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    options.rstd = call.statistic(options.axes);
  }
  return call.run([&](const Context& context) {
    add_rms_norm(call.first(), addend, outputs.y, outputs.sum, options, context);
  });
}

template <class Options>
Options read_channel_options(Call& call, handle weight, handle bias, handle eps) {
  return {.weight = call.optional_input("weight", weight),
          .bias = call.optional_input("bias", bias),
          .eps = read_real(call.argument("eps", eps))};
}

nb::object call_group_norm(handle x, handle groups, handle weight, handle bias, handle eps,
                           handle activation, handle return_stats, handle out, handle stream) {
  Call call("group_norm", "x", x, stream);
  const std::int64_t count = read_integer(call.argument("groups", groups));
  auto options = read_channel_options<GroupNormOptions>(call, weight, bias, eps);
  options.activation = read_activation(call.argument("activation", activation));
  const MutableTensorView y = call.output(out);
  // The core refuses any other count, and nothing must be allocated for it first.
  const bool divides = count > 0 && length_of(call.first(), 1) % count == 0;
  if (read_flag(call.argument("return_stats", return_stats)) && divides) {
    const Dims shape = {length_of(call.first(), 0), count};
    options.mean = call.statistic_of_shape(shape);
    options.rstd = call.statistic_of_shape(shape);
  }
  return call.run(
      [&](const Context& context) { group_norm(call.first(), count, y, options, context); });
}

nb::object call_instance_norm(handle x, handle weight, handle bias, handle eps, handle return_stats,
                              handle out, handle stream) {
  Call call("instance_norm", "x", x, stream);
  auto options = read_channel_options<InstanceNormOptions>(call, weight, bias, eps);
  const MutableTensorView y = call.output(out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    const Dims shape = {length_of(call.first(), 0), length_of(call.first(), 1)};
    options.mean = call.statistic_of_shape(shape);
    options.rstd = call.statistic_of_shape(shape);
  }
  return call.run(
      [&](const Context& context) { instance_norm(call.first(), y, options, context); });
}

nb::object call_batch_norm(handle x, handle mean, handle variance, handle weight, handle bias,
                           handle eps, handle return_stats, handle out, handle stream) {
  Call call("batch_norm", "x", x, stream);
  auto options = read_channel_options<BatchNormOptions>(call, weight, bias, eps);
  options.mean = call.optional_input("mean", mean);
  options.variance = call.optional_input("variance", variance);
  const MutableTensorView y = call.output(out);
  if (read_flag(call.argument("return_stats", return_stats))) {
    const Dims shape = {length_of(call.first(), 1)};
    options.used_mean = call.statistic_of_shape(shape);
    options.used_variance = call.statistic_of_shape(shape);
  }
  return call.run([&](const Context& context) { batch_norm(call.first(), y, options, context); });
}

// From the batch's own statistics, which it returns as float64.
nb::object call_batch_norm_with_moments(handle x, handle weight, handle bias, handle eps,
                                        handle stream) {
  Call call("batch_norm", "x", x, stream);
  auto options = read_channel_options<BatchNormOptions>(call, weight, bias, eps);
  const MutableTensorView y = call.output(nb::none());
  const Dims shape = {length_of(call.first(), 1)};
  options.used_mean = call.new_result(DType::float64, shape);
  options.used_variance = call.new_result(DType::float64, shape);
  return call.run([&](const Context& context) { batch_norm(call.first(), y, options, context); });
}

nb::object call_mean_variance_normalize(handle x, handle axis, handle out, handle stream) {
  Call call("mean_variance_normalize", "x", x, stream);
  const MeanVarianceNormalizeOptions options{.axes = read_axes(call.argument("axis", axis))};
  const MutableTensorView y = call.output(out);
  return call.run(
      [&](const Context& context) { mean_variance_normalize(call.first(), y, options, context); });
}

}  // namespace

void bind_operators(nb::module_& module) {
  bind(module, "lp_normalize", call_lp_normalize);
  bind(module, "layer_norm", call_layer_norm);
  bind(module, "lrn", call_lrn);
  bind(module, "normalize", call_normalize);
  bind(module, "moments", call_moments);
  bind(module, "merge_moments", call_merge_moments);
  bind(module, "rms_norm", call_rms_norm);
  bind(module, "add_layer_norm", call_add_layer_norm);
  bind(module, "add_rms_norm", call_add_rms_norm);
  bind(module, "group_norm", call_group_norm);
  bind(module, "instance_norm", call_instance_norm);
  bind(module, "batch_norm", call_batch_norm);
  bind(module, "batch_norm_with_moments", call_batch_norm_with_moments);
  bind(module, "mean_variance_normalize", call_mean_variance_normalize);
}

}  // namespace normkit::python
