// Whole calls of `normkit.torch`, for which Python's checks would cost more than the kernel. Each
// returns None unless the call is an ordinary and valid one, and Python then takes it from there.
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "binding.hpp"
#include "operators.hpp"
#include "torch_library.hpp"
#include "torch_threads.hpp"

namespace normkit::python {
namespace {

using nb::handle;

/// Returns `operate(call)` if the tensors, of which x is the first, can go straight to a kernel.
template <class Operate>
nb::object attempt(const char* operation, std::initializer_list<handle> tensors,
                   const Operate& operate) {
  for (const handle tensor : tensors) {
    if (!tensor.is_none() && !is_torch_tensor(tensor)) return nb::none();
  }
  if (torch_route(tensors) != TorchRoute::direct) return nb::none();
  try {
    Call call(operation, "x", *tensors.begin(), as_pytorch(), {.torch_is_direct = true});
    return operate(call);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_type && error.code() != ErrorCode::invalid_value) throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  }
  return nb::none();
}

// Autocast may widen a 16-bit x, and leaves the others as they are.
bool may_be_autocast(const TensorView& x) {
  if (size_of(x.dtype) != 2) return false;
  static handle is_enabled;
  if (!is_enabled.is_valid()) is_enabled = import_member("torch._C", "_is_any_autocast_enabled");
  return is_enabled().is(Py_True);
}

/// Whether a result in x's memory order is contiguous, or with `channels_last` is that.
bool has_order(const TensorView& x, bool channels_last) {
  const int rank = x.shape.size();
  std::int64_t least = 1;
  for (int place = rank - 1; place >= 0; --place) {
    int axis = place;
    if (channels_last && place > 0) axis = place == rank - 1 ? 1 : place + 1;
    if (x.shape[axis] == 1) continue;
    if (x.strides[axis] < least) return false;
    least = x.strides[axis] * x.shape[axis];
  }
  return true;
}

bool has_image_order(const TensorView& x) {
  return has_order(x, false) ||
         ((x.shape.size() == 4 || x.shape.size() == 5) && has_order(x, true));
}

/// Sets the axes and the parameters, if x ends in `normalized_shape` and they have that shape.
template <class Options>
bool read_rows(Call& call, handle normalized_shape, handle weight, handle bias, Options& options) {
  const TensorView& x = call.first();
  if (!has_order(x, false) || may_be_autocast(x)) return false;
  const Dims shape = read_axes(call.argument("normalized_shape", normalized_shape));
  const int first = x.shape.size() - shape.size();
  if (shape.empty() || first < 0) return false;
  options.axes = {};
  for (int i = 0; i < shape.size(); ++i) {
    if (x.shape[first + i] != shape[i]) return false;
    options.axes.push_back(first + i);
  }
  if constexpr (requires { options.bias; }) {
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
  return attempt("layer_norm", {x, weight, bias}, [&](Call& call) -> nb::object {
    LayerNormOptions options{.eps = read_real(call.argument("eps", eps))};
    if (!read_rows(call, shape, weight, bias, options)) return nb::none();
    const MutableTensorView y = call.output(nb::none());
    return call.run([&](const Context& context) { layer_norm(call.first(), y, options, context); });
  });
}

nb::object try_rms_norm(handle x, handle shape, handle weight, handle eps, handle eps_of_16_bits,
                        handle weight_offset) {
  return attempt("rms_norm", {x, weight}, [&](Call& call) -> nb::object {
    RmsNormOptions options = read_rms_options(call, eps, eps_of_16_bits, weight_offset);
    if (!read_rows(call, shape, weight, {}, options)) return nb::none();
    return run_rms_norm(call, options);
  });
}

nb::object try_last_axis_rms_norm(handle x, handle weight, handle eps, handle weight_offset) {
  return attempt("rms_norm", {x, weight}, [&](Call& call) {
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
  return attempt("add_layer_norm", {x, residual, weight, bias}, [&](Call& call) -> nb::object {
    LayerNormOptions options{.eps = read_real(call.argument("eps", eps))};
    if (!read_rows(call, shape, weight, bias, options)) return nb::none();
    return run_fused(call, residual, options, add_layer_norm);
  });
}

nb::object try_add_rms_norm(handle x, handle residual, handle shape, handle weight, handle eps,
                            handle eps_of_16_bits, handle weight_offset) {
  return attempt("add_rms_norm", {x, residual, weight}, [&](Call& call) -> nb::object {
    RmsNormOptions options = read_rms_options(call, eps, eps_of_16_bits, weight_offset);
    if (!read_rows(call, shape, weight, {}, options)) return nb::none();
    return run_fused(call, residual, options, add_rms_norm);
  });
}

nb::object try_group_norm(handle x, handle groups, handle weight, handle bias, handle eps,
                          handle activation) {
  return attempt("group_norm", {x, weight, bias}, [&](Call& call) -> nb::object {
    if (!has_image_order(call.first()) || may_be_autocast(call.first())) return nb::none();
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
  return attempt("batch_norm", {x, mean, variance, weight, bias}, [&](Call& call) -> nb::object {
    if (!has_image_order(call.first())) return nb::none();
    const BatchNormOptions options{.mean = call.input("mean", mean),
                                   .variance = call.input("variance", variance),
                                   .weight = call.optional_input("weight", weight),
                                   .bias = call.optional_input("bias", bias),
                                   .eps = read_real(call.argument("eps", eps))};
    const MutableTensorView y = call.output(nb::none());
    return call.run([&](const Context& context) { batch_norm(call.first(), y, options, context); });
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
  bind(module, "torch_layer_norm", try_layer_norm);
  bind(module, "torch_rms_norm", try_rms_norm);
  bind(module, "torch_last_axis_rms_norm", try_last_axis_rms_norm);
  bind(module, "torch_add_layer_norm", try_add_layer_norm);
  bind(module, "torch_add_rms_norm", try_add_rms_norm);
  bind(module, "torch_group_norm", try_group_norm);
  bind(module, "torch_batch_norm", try_batch_norm);
}

}  // namespace normkit::python
