// Whole calls of `normkit.torch`, for which Python's checks would cost more than the kernel. Each
// returns None unless the call is an ordinary and valid one, and Python then takes it from there.
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "binding.hpp"
#include "operators.hpp"
#include "torch_attempt.hpp"
#include "torch_library.hpp"
#include "torch_running.hpp"
#include "torch_threads.hpp"

namespace normkit::python {
namespace {

using nb::handle;

/// Whether autocast may widen x for PyTorch's operator of this name.
bool may_be_autocast(const TensorView& x, const char* operation) {
  if (size_of(x.dtype) != 2) return false;
  static handle is_enabled;
  static handle widening;
  if (!widening.is_valid()) {
    is_enabled = import_member("torch._C", "_is_any_autocast_enabled");
    widening = import_member("normkit.torch._conventions", "WIDENED_BY_AUTOCAST");
  }
  if (!is_enabled().is(Py_True)) return false;
  const nb::object operations = widening[x.device.kind == DeviceKind::cpu ? "cpu" : "cuda"];
  return PySet_Contains(operations.ptr(), nb::str(operation).ptr()) != 0;
}

/// Sets the axes and the parameters, if x ends in `normalized_shape` and they have that shape.
template <class Options>
bool read_rows(Call& call, handle normalized_shape, handle weight, handle bias, Options& options) {
  const TensorView& x = call.first();
  constexpr bool kIsLayerNorm = std::is_same_v<Options, LayerNormOptions>;
  if (may_be_autocast(x, kIsLayerNorm ? "layer_norm" : "rms_norm")) return false;
  const Dims shape = read_axes(call.argument("normalized_shape", normalized_shape));
  const int first = x.shape.size() - shape.size();
  if (shape.empty() || first < 0) return false;
  if (shape.size() > 1 && !is_dense(x)) return false;  // A gap within a group changes the sums.
  options.axes = {};
  for (int i = 0; i < shape.size(); ++i) {
    if (x.shape[first + i] != shape[i]) return false;
    options.axes.push_back(first + i);
  }
  if constexpr (kIsLayerNorm) {
    options.bias = call.optional_input("bias", bias);
    if (options.bias && options.bias->shape != shape) return false;
  }
  options.weight = call.optional_input("weight", weight);
  return !options.weight || options.weight->shape == shape;
}

/// `eps` may be None, which means `eps_of_16_bits` or the machine epsilon of a wider x.
RmsNormOptions read_rms_options(const Call& call, handle eps, handle eps_of_16_bits,
                                handle weight_offset) {
  RmsNormOptions options{.weight_offset = read_real(call.argument("weight_offset", weight_offset))};
  const DType dtype = call.first().dtype;
  if (eps.is_none() && size_of(dtype) > 2) {
    options.eps = dtype == DType::float64 ? 0x1p-52 : 0x1p-23;
  } else {
    options.eps = read_real(call.argument("eps", eps.is_none() ? eps_of_16_bits : eps));
  }
  return options;
}

nb::object run_rms_norm(Call& call, const RmsNormOptions& options) {
  const MutableTensorView y = call.output(nb::none());
  return call.run([&](const Context& context) { rms_norm(call.first(), y, options, context); });
}

nb::object try_layer_norm(handle x, handle shape, handle weight, handle bias, handle eps) {
  return attempt("layer_norm", Order::rows, {x, weight, bias}, [&](Call& call) -> nb::object {
    LayerNormOptions options{.eps = read_real(call.argument("eps", eps))};
    if (!read_rows(call, shape, weight, bias, options)) return nb::none();
    const MutableTensorView y = call.output(nb::none());
    return call.run([&](const Context& context) { layer_norm(call.first(), y, options, context); });
  });
}

nb::object try_rms_norm(handle x, handle shape, handle weight, handle eps, handle eps_of_16_bits,
                        handle weight_offset) {
  return attempt("rms_norm", Order::rows_or_image, {x, weight}, [&](Call& call) -> nb::object {
    RmsNormOptions options = read_rms_options(call, eps, eps_of_16_bits, weight_offset);
    if (!read_rows(call, shape, weight, {}, options)) return nb::none();
    return run_rms_norm(call, options);
  });
}

nb::object try_last_axis_rms_norm(handle x, handle weight, handle eps, handle weight_offset) {
  return attempt("rms_norm", Order::as_given, {x, weight}, [&](Call& call) {
    return run_rms_norm(
        call, {.weight = call.optional_input("weight", weight),
               .eps = read_real(call.argument("eps", eps)),
               .weight_offset = read_real(call.argument("weight_offset", weight_offset))});
  });
}

template <class Options, class Operator>
nb::object run_fused(Call& call, handle residual, const Options& options, Operator operate) {
  const TensorView addend = call.input("residual", residual);
  const MutableTensorView y = call.output(nb::none());
  const MutableTensorView sum = call.output(nb::none());
  return call.run(
      [&](const Context& context) { operate(call.first(), addend, y, sum, options, context); });
}

nb::object try_add_layer_norm(handle x, handle residual, handle shape, handle weight, handle bias,
                              handle eps) {
  return attempt("add_layer_norm", Order::rows, {x, residual, weight, bias},
                 [&](Call& call) -> nb::object {
                   LayerNormOptions options{.eps = read_real(call.argument("eps", eps))};
                   if (!read_rows(call, shape, weight, bias, options)) return nb::none();
                   return run_fused(call, residual, options, add_layer_norm);
                 });
}

nb::object try_add_rms_norm(handle x, handle residual, handle shape, handle weight, handle eps,
                            handle eps_of_16_bits, handle weight_offset) {
  return attempt("add_rms_norm", Order::rows, {x, residual, weight}, [&](Call& call) -> nb::object {
    RmsNormOptions options = read_rms_options(call, eps, eps_of_16_bits, weight_offset);
    if (!read_rows(call, shape, weight, {}, options)) return nb::none();
    return run_fused(call, residual, options, add_rms_norm);
  });
}

nb::object try_group_norm(handle x, handle groups, handle weight, handle bias, handle eps,
                          handle activation) {
  return attempt("group_norm", Order::image, {x, weight, bias}, [&](Call& call) -> nb::object {
    if (may_be_autocast(call.first(), "group_norm")) return nb::none();
    // Python knows in which order PyTorch's result would be there.
    if (call.first().device.kind != DeviceKind::cpu && activation.is_none() &&
        !is_dense(call.first())) {
      return nb::none();
    }
    const std::int64_t count = read_integer(call.argument("groups", groups));
    const GroupNormOptions options{
        .weight = call.optional_input("weight", weight),
        .bias = call.optional_input("bias", bias),
        .eps = read_real(call.argument("eps", eps)),
        .activation = read_activation(call.argument("activation", activation))};
    const MutableTensorView y = call.output(nb::none());
    return call.run(
        [&](const Context& context) { group_norm(call.first(), count, y, options, context); });
  });
}

// From given statistics only.
nb::object try_batch_norm(handle x, handle mean, handle variance, handle weight, handle bias,
                          handle eps) {
  return attempt(
      "batch_norm", Order::image, {x, mean, variance, weight, bias}, [&](Call& call) -> nb::object {
        const BatchNormOptions options{.mean = call.input("mean", mean),
                                       .variance = call.input("variance", variance),
                                       .weight = call.optional_input("weight", weight),
                                       .bias = call.optional_input("bias", bias),
                                       .eps = read_real(call.argument("eps", eps))};
        const MutableTensorView y = call.output(nb::none());
        return call.run(
            [&](const Context& context) { batch_norm(call.first(), y, options, context); });
      });
}

// Returns True if it has updated them.
nb::object try_update_running(handle running_mean, handle running_variance, handle means,
                              handle variances, handle count, handle momentum) {
  return attempt("update_running", Order::as_given,
                 {means, variances, running_mean, running_variance}, [&](Call& call) -> nb::object {
                   const RunningStatistics running(call, running_mean, running_variance, momentum);
                   TensorView first = call.first();
                   const TensorView second = call.input("variances", variances);
                   const auto size = static_cast<std::size_t>(element_count(first));
                   if (size == 0 || first.shape != second.shape || first.dtype != DType::float64 ||
                       second.dtype != DType::float64 || first.device != second.device ||
                       first.strides != row_major_strides(first.shape) ||
                       first.strides != second.strides) {
                     return nb::none();
                   }
                   if (first.shape.size() == 1) first.shape = {1, first.shape[0]};
                   return nb::bool_(running.can_follow(first) &&
                                    running.follow({static_cast<const double*>(first.data), size},
                                                   {static_cast<const double*>(second.data), size},
                                                   read_integer(call.argument("count", count))));
                 });
}

nb::object try_batch_norm_training(handle x, handle running_mean, handle running_variance,
                                   handle weight, handle bias, handle momentum, handle eps) {
  return attempt(
      "batch_norm", Order::image, {x, running_mean, running_variance, weight, bias},
      [&](Call& call) -> nb::object {
        const std::int64_t channels = length_of(call.first(), 1);
        if (channels == 0) return nb::none();
        const auto count = static_cast<std::int64_t>(element_count(call.first())) / channels;
        if (count < 2) return nb::none();
        BatchNormOptions options{.weight = call.optional_input("weight", weight),
                                 .bias = call.optional_input("bias", bias),
                                 .eps = read_real(call.argument("eps", eps))};
        const auto normalize = [&] {
          const MutableTensorView y = call.output(nb::none());
          return call.run(
              [&](const Context& context) { batch_norm(call.first(), y, options, context); });
        };
        if (running_mean.is_none() && running_variance.is_none()) return normalize();

        const RunningStatistics running(call, running_mean, running_variance, momentum);
        if (!running.can_follow(call.first()) ||
            !are_plainly_writable(running_mean, running_variance, x, weight, bias)) {
          return nb::none();
        }
        std::vector<double> statistics(2 * static_cast<std::size_t>(channels));
        const std::span means = std::span(statistics).first(statistics.size() / 2);
        const std::span variances = std::span(statistics).last(means.size());
        options.used_mean = MutableTensorView(means.data(), DType::float64, {channels});
        options.used_variance = MutableTensorView(variances.data(), DType::float64, {channels});
        const nb::object y = normalize();
        return running.follow(means, variances, count) ? y : nb::none();
      });
}

int find_route(const nb::args& arguments) {
  std::vector<handle> listed;
  listed.reserve(arguments.size());
  for (const handle argument : arguments) listed.push_back(argument);
  const TorchRoute route = torch_route(listed);
  if (route == TorchRoute::dispatcher) return static_cast<int>(route);
  for (const handle argument : listed) {
    if (lacks_torch_memory(argument)) return static_cast<int>(TorchRoute::dispatcher);
  }
  return static_cast<int>(route);
}

}  // namespace

void bind_torch_shortcuts(nb::module_& module) {
  module.attr("AS_PYTORCH") = as_pytorch();
  module.attr("TORCH_DIRECT") = static_cast<int>(TorchRoute::direct);
  module.attr("TORCH_AUTOGRAD") = static_cast<int>(TorchRoute::autograd);
  module.attr("TORCH_DISPATCHER") = static_cast<int>(TorchRoute::dispatcher);
  module.def("torch_route", find_route);
  module.def("torch_is_plainly_stored", is_plainly_stored);
  module.def("torch_are_plain_floats", are_plain_floats, nb::arg().none(), nb::arg("others"));
  module.def("torch_are_plainly_writable", are_plainly_writable, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
  bind(module, "torch_layer_norm", try_layer_norm);
  bind(module, "torch_rms_norm", try_rms_norm);
  bind(module, "torch_last_axis_rms_norm", try_last_axis_rms_norm);
  bind(module, "torch_add_layer_norm", try_add_layer_norm);
  bind(module, "torch_add_rms_norm", try_add_rms_norm);
  bind(module, "torch_group_norm", try_group_norm);
  bind(module, "torch_batch_norm", try_batch_norm);
  bind(module, "torch_batch_norm_training", try_batch_norm_training);
  bind(module, "torch_update_running", try_update_running);
}

}  // namespace normkit::python
