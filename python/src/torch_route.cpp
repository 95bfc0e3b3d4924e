// The eager routes of `normkit.torch`, which go around PyTorch's dispatcher.
//
// The direct route makes a whole call, for which Python's checks would cost more than the kernel.
// It returns None unless the call is ordinary and valid. Python then takes over, and ends in an
// operator's route, which returns None only if the dispatcher must see the call.
#include "torch_route.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <utility>
#include <vector>

#include "operator_call.hpp"
#include "torch_autograd.hpp"
#include "torch_library.hpp"
#include "torch_running.hpp"
#include "torch_threads.hpp"

namespace normkit::python {
namespace {

// Up to this size a copy is cheap enough to waste on a call that Python then has to make again.
constexpr double kSmallElements = 1 << 15;

/// What Python would do to x first. `normkit.torch._direct.direct_route` has the meanings.
struct Convention {
  bool has_normalized_shape;
  bool keeps_channels_last;
  bool keeps_any_order;
  bool is_widened_on_cpu;
  bool is_widened_on_cuda;
  bool keeps_x_on_cuda;
  nb::handle default_eps;
  AutogradRecorder recorder;
  AutogradRecorder fused_recorder;
};

/// The tensors that a call reads.
class Inputs {
 public:
  Inputs(const Operator& op, const Values& values) {
    for (const Parameter& tensor : op.tensors) {
      if (tensor.is_output()) break;
      if (values[tensor.role].is_valid()) tensors_.at(count_++) = values[tensor.role];
    }
    for (const Parameter& tensor : op.extras) {
      const nb::handle value = values[tensor.role];
      if (!tensor.is_output() && is_given(value)) tensors_.at(count_++) = value;
    }
    if (is_given(values[kRunningMean])) {
      for (const Role role : {kRunningMean, kRunningVariance}) tensors_.at(count_++) = values[role];
    }
  }

  [[nodiscard]] std::span<const nb::handle> all() const { return {tensors_.data(), count_}; }

 private:
  std::array<nb::handle, kRoleCount> tensors_;
  std::size_t count_ = 0;
};

bool is_dense(const TensorView& x, bool channels_last = false) {
  const int rank = x.shape.size();
  std::int64_t stride = 1;
  for (int place = rank - 1; place >= 0; --place) {
    int axis = place;
    if (channels_last && place > 0) axis = place == rank - 1 ? 1 : place + 1;
    // Some operators take a single element's stride as a sign that x is not channels-last.
    if ((channels_last || x.shape[axis] != 1) && x.strides[axis] != stride) return false;
    stride *= x.shape[axis];
  }
  return true;
}

/// Row-major, with or without gaps between the rows.
bool has_dense_rows_in_order(const TensorView& x) {
  const int last = x.shape.size() - 1;
  std::int64_t least = 1;
  for (int axis = last; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (x.strides[axis] < least || (axis == last && x.strides[axis] != 1)) return false;
    least = x.strides[axis] * x.shape[axis];
  }
  return true;
}

/// Whether it is a dense tensor with its axes in any order.
bool is_permuted(const TensorView& x) {
  double spanned = 1;
  for (int axis = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] == 0) return false;
    spanned += static_cast<double>(x.shape[axis] - 1) * static_cast<double>(x.strides[axis]);
  }
  return spanned == element_count(x);
}

bool has_several_pixels(const TensorView& x) {
  return x.shape.size() > 2 &&
         element_count(x) > static_cast<double>(x.shape[0]) * static_cast<double>(x.shape[1]);
}

bool may_be_autocast(const TensorView& x, const Convention& convention) {
  const bool is_cpu = x.device.kind == DeviceKind::cpu;
  if (size_of(x.dtype) != 2) return false;
  if (!(is_cpu ? convention.is_widened_on_cpu : convention.is_widened_on_cuda)) return false;
  static nb::handle is_enabled;
  if (!is_enabled.is_valid()) is_enabled = import_member("torch._C", "_is_any_autocast_enabled");
  return is_enabled().is(Py_True);
}

/// Turns the `normalized_shape` that was read as `axes` into axes, if the tensors agree with it.
bool find_axes(const TensorView& x, Arguments& arguments) {
  Dims& axes = arguments.settings.axes;
  const int first = x.shape.size() - axes.size();
  if (axes.empty() || first < 0) return false;
  if (axes.size() > 1 && !is_dense(x)) return false;  // A gap within a group changes the sums.
  for (const Role role : {kWeight, kBias}) {
    if (arguments.has(role) && *arguments[role].shape != axes) return false;
  }
  for (int i = 0; i < axes.size(); ++i) {
    if (x.shape[first + i] != axes[i]) return false;
    axes[i] = first + i;
  }
  return true;
}

bool requires_grad(nb::handle tensor) {
  static const nb::handle name = interned("requires_grad");
  return is_given(tensor) && nb::getattr(tensor, name).is(Py_True);
}

bool quantizes(const Values& values) { return is_given(values[slot_of(Option::values_dtype)]); }

/// PyTorch has no call with these, and so no convention for them.
bool has_neighbours(const Values& values) {
  return is_given(values[kXScale]) || is_given(values[kYScale]) || is_given(values[kYShift]) ||
         is_given(values[kCos]) || quantizes(values);
}

/// Whether the gradients need nothing that Python would prepare.
bool is_recordable(const Arguments& arguments, const Values& values, const TensorView& x,
                   const Convention& convention) {
  if (quantizes(values) || requires_grad(values[kCos]) || requires_grad(values[kSin])) return false;
  const DType weight = arguments.has(kWeight) ? arguments[kWeight].dtype : x.dtype;
  // See `normkit.torch._conventions.copy_if_saved`.
  if (convention.has_normalized_shape && arguments.op.name == "rms_norm" && size_of(x.dtype) == 2) {
    return has_neighbours(values) ||
           (convention.keeps_x_on_cuda && x.device.kind == DeviceKind::cuda && weight == x.dtype);
  }
  return !arguments.has(kBias) || arguments[kBias].dtype == weight;  // dbias gets that type.
}

/// With a momentum, `batch_norm`'s mean and variance are running ones, which follow the batch's.
bool prepare_training(Values& values, const TensorView& x) {
  if (x.shape.size() < 2 || x.shape[1] == 0) return false;
  if (element_count(x) < 2 * static_cast<double>(x.shape[1])) return false;
  const nb::handle mean = values[kRunningMean] = std::exchange(values[kMean], {});
  const nb::handle variance = values[kRunningVariance] = std::exchange(values[kVariance], {});
  if (mean.is_none() && variance.is_none()) return true;
  // A share of a float64 variance may be finite although the whole isn't, which Python sees to.
  return x.dtype != DType::float64 &&
         are_plainly_writable(mean, variance, values[kX], values[kWeight], values[kBias]);
}

/// Callers `view` a result as they would PyTorch's, so its order may differ from x's.
enum class Layout : std::uint8_t { like_x, contiguous, needs_a_copy, left_to_python };

Layout layout_of(const Operator& op, const Values& values, const TensorView& x,
                 const Convention& convention) {
  if (convention.keeps_any_order || has_neighbours(values) ||
      (convention.has_normalized_shape ? has_dense_rows_in_order(x) : is_dense(x))) {
    return Layout::like_x;
  }
  const bool is_cpu = x.device.kind == DeviceKind::cpu;
  if (convention.keeps_channels_last && x.shape.size() >= 4 && x.shape.size() <= 5) {
    // See `normkit.torch._conventions.in_order_of_samples`.
    const bool is_reordered = op.groups == Groups::of_each_sample &&
                              !(is_cpu && op.has(Option::groups)) &&
                              values[slot_of(Option::activation)].is_none();
    if (!is_reordered) return is_dense(x, true) ? Layout::like_x : Layout::left_to_python;
  }
  const bool is_small = element_count(x) <= kSmallElements;
  const bool can_turn = op.find(kResidual) == nullptr && is_permuted(x);
  // CUDA turns x within y, which must then have its type.
  const bool keeps_type = !is_given(values[slot_of(Option::dtype)]);
  if (can_turn && !is_small && (is_cpu || keeps_type)) return Layout::contiguous;
  return is_small ? Layout::needs_a_copy : Layout::left_to_python;
}

nb::object new_contiguous_y(OperatorCall& call, const Values& values) {
  const MutableTensorView like_x = describe_result(call.arguments(), kY);
  const MutableTensorView y(nullptr, like_x.dtype, like_x.shape, {}, like_x.device);
  return call.call().library().allocate(
      call.call().argument("x", values[kX]),
      {.dtype = y.dtype, .shape = y.shape, .strides = y.strides, .device = y.device}, std::nullopt);
}

// NOLINTNEXTLINE(misc-no-recursion): once, for a dense copy.
nb::object run_if_ordinary(const Operator& op, Values& values, const Convention& convention,
                           TorchRoute route) {
  OperatorCall call(op, values, {.torch_is_direct = true});
  const TensorView& x = call.call().first();
  nb::handle& input = values[op.lead().role];
  if (may_be_autocast(x, convention)) return nb::none();
  const Layout layout = layout_of(op, values, x, convention);
  if (layout == Layout::left_to_python) return nb::none();
  if (layout == Layout::needs_a_copy) {
    const nb::object copy = input.attr("contiguous")();
    if (copy.is(input)) return nb::none();
    input = copy;
    return run_if_ordinary(op, values, convention, route);
  }

  nb::handle& eps = values[slot_of(Option::eps)];
  if (eps.is_none() && !convention.default_eps.is_none()) {
    static const nb::handle dtype = interned("dtype");
    const nb::handle normalized = is_given(values[kResidual]) ? values[kResidual] : input;
    eps = PyDict_GetItem(convention.default_eps.ptr(), nb::getattr(normalized, dtype).ptr());
  }
  const bool is_recorded = route == TorchRoute::autograd;
  const bool is_training = values[kMomentum].is_valid();
  if (is_recorded && (requires_grad(values[kMean]) || requires_grad(values[kVariance])))
    return nb::none();
  if (is_training && !prepare_training(values, x)) return nb::none();
  KeptStatistics statistics(call, values);
  Arguments& arguments = call.arguments();
  if (op.groups == Groups::of_the_batch && !is_training && !arguments.has(kMean)) return nb::none();
  if (op.name == "instance_norm" && !has_several_pixels(x)) return nb::none();
  if (convention.has_normalized_shape && !find_axes(x, arguments)) return nb::none();
  if (is_recorded && !is_recordable(arguments, values, x, convention)) return nb::none();

  const nb::object out = layout == Layout::contiguous ? new_contiguous_y(call, values) : nb::none();
  values[kOut] = out;
  if (!is_recorded) return call.run();
  if (statistics.are_worth_saving()) statistics.save();
  const bool is_fused =
      has_neighbours(values) || (arguments.has(kResidual) && arguments[kResidual].dtype != x.dtype);
  return (is_fused ? convention.fused_recorder : convention.recorder)
      .record(values, arguments.settings, call.run(), statistics.saved());
}

/// Returns `operate(route)` if the tensors can go straight to a kernel, and no argument is refused.
template <class Operate>
nb::object attempt(std::span<const nb::handle> tensors, const Operate& operate) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && !is_torch_tensor(tensor)) return nb::none();
  }
  const TorchRoute route = torch_route(tensors);
  if (route == TorchRoute::dispatcher) return nb::none();
  try {
    return operate(route);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_type && error.code() != ErrorCode::invalid_value) throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  }
  return nb::none();
}

const Operator& operator_named(const char* operation) {
  const Operator* op = find_operator(operation);
  if (op == nullptr) throw nb::key_error(operation);
  return *op;
}

nb::object make_direct_route(const char* operation, const nb::iterable& names,
                             const nb::dict& given, nb::handle recorder,
                             nb::handle fused_recorder) {
  const auto flag = [&](const char* name) { return nb::cast<bool>(given[name]); };
  const Convention convention = {.has_normalized_shape = flag("has_normalized_shape"),
                                 .keeps_channels_last = flag("keeps_channels_last"),
                                 .keeps_any_order = flag("keeps_any_order"),
                                 .is_widened_on_cpu = flag("cpu"),
                                 .is_widened_on_cuda = flag("cuda"),
                                 .keeps_x_on_cuda = flag("keeps_x_on_cuda"),
                                 .default_eps = immortal(given["default_eps"]),
                                 .recorder = {operator_named(operation), recorder},
                                 .fused_recorder = {operator_named(operation), fused_recorder}};
  nb::dict fixed;
  fixed["stream"] = as_pytorch();
  return make_function(operation, names, fixed, [convention](const Operator& op, Values& values) {
    return attempt(Inputs(op, values).all(), [&](TorchRoute route) {
      return run_if_ordinary(op, values, convention, route);
    });
  });
}

nb::object run_eagerly(const Operator& op, Values& values, const AutogradRecorder& recorder) {
  const Inputs inputs(op, values);
  const TorchRoute route = torch_route(inputs.all());
  if (route == TorchRoute::dispatcher) return nb::none();
  try {
    OperatorCall call(op, values, {.torch_is_direct = true});
    const nb::handle stacked = values[kSavedMean];
    KeptStatistics statistics(call, values);
    if (route == TorchRoute::direct) return call.run();
    if (!values[kReturnStats].is_valid() && statistics.are_worth_saving()) statistics.save();
    const nb::object results = call.run();
    values[kSavedMean] = stacked;
    return recorder.record(values, call.arguments().settings, results, statistics.saved());
  } catch (const std::exception&) {
    if (std::ranges::any_of(inputs.all(), lacks_torch_memory)) return nb::none();
    throw;
  }
}

nb::object make_operator_route(const char* operation, const nb::dict& fixed, nb::handle recorder) {
  return make_function(
      operation, nb::borrow<nb::iterable>(recorder.attr("names")), fixed,
      [own = AutogradRecorder(operator_named(operation), recorder)](
          const Operator& op, Values& values) { return run_eagerly(op, values, own); });
}

/// A forward call with `wanted` returns y and, if that is True, the statistics to save.
nb::object run_registered(const Operator& op, Values& values) {
  OperatorCall call(op, values);
  KeptStatistics statistics(call, values);
  if (op.is_gradient() || !values[kWanted].is_valid()) return call.run();
  if (!values[kWanted].is(Py_True)) return nb::make_tuple(call.run(), nb::none());
  statistics.save();
  return nb::make_tuple(call.run(), statistics.saved());
}

nb::object make_kernel(const char* operation, const nb::iterable& names, const nb::dict& fixed) {
  return make_function(operation, names, fixed, run_registered);
}

bool is_direct(const nb::args& arguments) {
  std::vector<nb::handle> listed;
  for (const nb::handle argument : arguments) listed.push_back(argument);
  return torch_route(listed) == TorchRoute::direct &&
         std::ranges::none_of(listed, lacks_torch_memory);
}

}  // namespace

void bind_torch(nb::module_& module) {
  module.attr("AS_PYTORCH") = as_pytorch();
  module.attr("TORCH_SAVING_DEVICES") = saving_devices();
  module.def("torch_kernel", make_kernel);
  module.def("torch_operator_route", make_operator_route);
  module.def("torch_is_direct", is_direct);
  module.def("torch_direct_route", make_direct_route);
  module.def("torch_is_plainly_stored", is_plainly_stored);
  module.def("torch_are_plain_floats", are_plain_floats, nb::arg().none(), nb::arg("others"));
  module.def("torch_are_plainly_writable", are_plainly_writable, nb::arg().none(), nb::arg().none(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace normkit::python
