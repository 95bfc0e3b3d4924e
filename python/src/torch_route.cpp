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

/// What Python would do to x first. `normkit.torch._conventions.direct_route` has the meanings.
struct Convention {
  bool has_normalized_shape;
  bool keeps_channels_last;
  bool keeps_any_order;
  bool is_widened_on_cpu;
  bool is_widened_on_cuda;
  nb::handle default_eps;
  AutogradRecorder recorder;
};

/// The tensors that a call reads.
class Inputs {
 public:
  Inputs(const Operator& op, const Values& values) {
    for (const Parameter& tensor : op.tensors) {
      if (tensor.is_output()) break;
      if (values[tensor.role].is_valid()) tensors_.at(count_++) = values[tensor.role];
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

/// Whether the gradients need nothing that Python would prepare.
bool is_recordable(const Arguments& arguments, const TensorView& x, const Convention& convention) {
  // See `normkit.torch._conventions.copy_if_saved`.
  if (convention.has_normalized_shape && arguments.op.name == "rms_norm" && size_of(x.dtype) == 2)
    return false;
  // dbias gets the weight's type.
  return !arguments.has(kBias) ||
         arguments[kBias].dtype == (arguments.has(kWeight) ? arguments[kWeight].dtype : x.dtype);
}

bool requires_grad(nb::handle tensor) {
  static const nb::handle name = interned("requires_grad");
  return tensor.is_valid() && !tensor.is_none() && nb::getattr(tensor, name).is(Py_True);
}

/// With a momentum, `batch_norm`'s mean and variance are running ones, which follow the batch's.
nb::object train(OperatorCall& call, const Values& values, nb::handle mean, nb::handle variance) {
  const TensorView& x = call.call().first();
  const std::int64_t channels = x.shape.size() > 1 ? x.shape[1] : 0;
  const auto count = channels == 0 ? 0 : static_cast<std::int64_t>(element_count(x)) / channels;
  if (count < 2) return nb::none();
  if (mean.is_none() && variance.is_none()) return call.run();

  const RunningStatistics running(call.call(), mean, variance, values[kMomentum]);
  if (!running.can_follow(x.device, channels) ||
      !are_plainly_writable(mean, variance, values[kX], values[kWeight], values[kBias])) {
    return nb::none();
  }
  std::vector<double> statistics(2 * static_cast<std::size_t>(channels));
  const std::span means = std::span(statistics).first(statistics.size() / 2);
  const std::span variances = std::span(statistics).last(means.size());
  const MutableTensorView used_mean(means.data(), DType::float64, {channels});
  const MutableTensorView used_variance(variances.data(), DType::float64, {channels});
  call.arguments().set(kUsedMean, used_mean).set(kUsedVariance, used_variance);
  const nb::object y = call.run();
  return running.follow(means, variances, count) ? y : nb::none();
}

/// Callers `view` a result as they would PyTorch's, so its order may differ from x's.
enum class Layout : std::uint8_t { like_x, contiguous, needs_a_copy, left_to_python };

Layout layout_of(const Operator& op, const Values& values, const TensorView& x,
                 const Convention& convention) {
  if (convention.keeps_any_order ||
      (convention.has_normalized_shape ? has_dense_rows_in_order(x) : is_dense(x))) {
    return Layout::like_x;
  }
  if (convention.keeps_channels_last && x.shape.size() >= 4 && x.shape.size() <= 5) {
    // Off the CPU, PyTorch's own group_norm doesn't keep that order.
    const bool is_reordered = op.has(Option::groups) && x.device.kind != DeviceKind::cpu &&
                              values[slot_of(Option::activation)].is_none();
    return is_reordered || !is_dense(x, true) ? Layout::left_to_python : Layout::like_x;
  }
  if (element_count(x) <= kSmallElements) return Layout::needs_a_copy;
  // The CPU's kernels turn a tile at a time, in cache. CUDA's would store y uncoalesced.
  const bool is_turned =
      x.device.kind == DeviceKind::cpu && op.find(kResidual) == nullptr && is_permuted(x);
  return is_turned ? Layout::contiguous : Layout::left_to_python;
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
    eps = PyDict_GetItem(convention.default_eps.ptr(), nb::getattr(input, dtype).ptr());
  }
  const bool is_recorded = route == TorchRoute::autograd;
  const bool is_training = values[kMomentum].is_valid();
  const nb::handle mean = values[kMean];
  const nb::handle variance = values[kVariance];
  if (is_recorded && (requires_grad(mean) || requires_grad(variance))) return nb::none();
  if (is_training) values[kMean] = values[kVariance] = {};
  call.read_inputs();
  Arguments& arguments = call.arguments();
  if (op.groups == Groups::of_the_batch && !is_training && !arguments.has(kMean)) return nb::none();
  if (op.name == "instance_norm" && !has_several_pixels(x)) return nb::none();
  if (convention.has_normalized_shape && !find_axes(x, arguments)) return nb::none();
  if (is_recorded && !is_recordable(arguments, x, convention)) return nb::none();

  const nb::object out = layout == Layout::contiguous ? new_contiguous_y(call, values) : nb::none();
  values[kOut] = out;
  nb::object results = is_training ? train(call, values, mean, variance) : call.run();
  if (!is_recorded || results.is_none()) return results;
  return convention.recorder.record(values, arguments.settings, results);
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
                             const nb::dict& given, nb::handle recorder) {
  const auto flag = [&](const char* name) { return nb::cast<bool>(given[name]); };
  const Convention convention = {.has_normalized_shape = flag("has_normalized_shape"),
                                 .keeps_channels_last = flag("keeps_channels_last"),
                                 .keeps_any_order = flag("keeps_any_order"),
                                 .is_widened_on_cpu = flag("cpu"),
                                 .is_widened_on_cuda = flag("cuda"),
                                 .default_eps = immortal(given["default_eps"]),
                                 .recorder = {operator_named(operation), recorder}};
  nb::dict fixed;
  fixed["stream"] = as_pytorch();
  return make_function(operation, names, fixed, [convention](const Operator& op, Values& values) {
    return attempt(Inputs(op, values).all(), [&](TorchRoute route) {
      return run_if_ordinary(op, values, convention, route);
    });
  });
}

nb::object run_eagerly(const Operator& op, const Values& values, const AutogradRecorder& recorder) {
  const Inputs inputs(op, values);
  const TorchRoute route = torch_route(inputs.all());
  if (route == TorchRoute::dispatcher) return nb::none();
  try {
    OperatorCall call(op, values, {.torch_is_direct = true});
    call.read_inputs();
    nb::object results = call.run();
    if (route == TorchRoute::direct) return results;
    return recorder.record(values, call.arguments().settings, results);
  } catch (const std::exception&) {
    if (std::ranges::any_of(inputs.all(), lacks_torch_memory)) return nb::none();
    throw;
  }
}

nb::object make_operator_route(const char* operation, const nb::dict& fixed, nb::handle recorder) {
  return make_function(
      operation, nb::borrow<nb::iterable>(recorder.attr("names")), fixed,
      [own = AutogradRecorder(operator_named(operation), recorder)](
          const Operator& op, const Values& values) { return run_eagerly(op, values, own); });
}

// For statistics that Python has found. Returns True if it has updated the running ones.
nb::object update_running(nb::handle running_mean, nb::handle running_variance, nb::handle means,
                          nb::handle variances, nb::handle count, nb::handle momentum) {
  const std::array tensors = {means, variances, running_mean, running_variance};
  return attempt(tensors, [&](TorchRoute /*route*/) -> nb::object {
    Call call("update_running", "means", means, as_pytorch(), {.torch_is_direct = true});
    const RunningStatistics running(call, running_mean, running_variance, momentum);
    const TensorView& first = call.first();
    const TensorView second = call.input("variances", variances);
    const auto size = static_cast<std::size_t>(element_count(first));
    if (size == 0 || first.shape.empty() || first.shape != second.shape ||
        first.dtype != DType::float64 || second.dtype != DType::float64 ||
        first.device != second.device || !is_dense(first) || !is_dense(second)) {
      return nb::none();
    }
    return nb::bool_(
        running.can_follow(first.device, first.shape[first.shape.size() > 1 ? 1 : 0]) &&
        running.follow({static_cast<const double*>(first.data), size},
                       {static_cast<const double*>(second.data), size},
                       read_integer(call.argument("count", count))));
  });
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
  module.def("torch_operator_route", make_operator_route);
  module.def("torch_is_direct", is_direct);
  module.def("torch_direct_route", make_direct_route);
  module.def("torch_is_plainly_stored", is_plainly_stored);
  module.def("torch_are_plain_floats", are_plain_floats, nb::arg().none(), nb::arg("others"));
  module.def("torch_are_plainly_writable", are_plainly_writable, nb::arg().none(), nb::arg().none(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("torch_update_running", update_running, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg().none());
}

}  // namespace normkit::python
