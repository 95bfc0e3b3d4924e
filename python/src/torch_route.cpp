// The direct route of `normkit.torch`: a whole call, for which Python's checks would cost more than
// the kernel. It returns None unless the call is ordinary and valid, and Python then takes over.
#include "torch_route.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "operator_call.hpp"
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
};

bool is_dense(const TensorView& x, bool channels_last = false) {
  const int rank = x.shape.size();
  std::int64_t stride = 1;
  for (int place = rank - 1; place >= 0; --place) {
    int axis = place;
    if (channels_last && place > 0) axis = place == rank - 1 ? 1 : place + 1;
    if (x.shape[axis] != 1 && x.strides[axis] != stride) return false;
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

/// With a momentum, `batch_norm`'s mean and variance are running ones, which follow the batch's.
nb::object train(OperatorCall& call, Values& values) {
  const nb::handle mean = std::exchange(values[kMean], {});
  const nb::handle variance = std::exchange(values[kVariance], {});
  const TensorView& x = call.call().first();
  const std::int64_t channels = x.shape.size() > 1 ? x.shape[1] : 0;
  const auto count = channels == 0 ? 0 : static_cast<std::int64_t>(element_count(x)) / channels;
  if (count < 2) return nb::none();
  call.read_inputs();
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

// NOLINTNEXTLINE(misc-no-recursion): once, for a dense copy.
nb::object run_if_ordinary(const Operator& op, Values& values, const Convention& convention) {
  OperatorCall call(op, values, {.torch_is_direct = true});
  const TensorView& x = call.call().first();
  nb::handle& input = values[op.lead().role];
  if (may_be_autocast(x, convention)) return nb::none();

  // In these layouts x gives the strides and the bits that Python's copy of it would.
  const bool is_in_order =
      convention.keeps_any_order ||
      (convention.has_normalized_shape ? has_dense_rows_in_order(x) : is_dense(x));
  if (!is_in_order && convention.keeps_channels_last && x.shape.size() >= 4 &&
      x.shape.size() <= 5) {
    // Off the CPU, PyTorch's own group_norm doesn't keep that order.
    const bool is_reordered = op.has(Option::groups) && x.device.kind != DeviceKind::cpu &&
                              values[slot_of(Option::activation)].is_none();
    if (is_reordered || !is_dense(x, true)) return nb::none();
  } else if (!is_in_order) {
    if (element_count(x) > kSmallElements) return nb::none();
    const nb::object copy = input.attr("contiguous")();
    if (copy.is(input)) return nb::none();
    input = copy;
    return run_if_ordinary(op, values, convention);
  }

  nb::handle& eps = values[slot_of(Option::eps)];
  if (eps.is_none() && !convention.default_eps.is_none()) {
    static const nb::handle dtype = interned("dtype");
    eps = PyDict_GetItem(convention.default_eps.ptr(), nb::getattr(input, dtype).ptr());
  }
  if (values[kMomentum].is_valid()) return train(call, values);
  call.read_inputs();
  if (op.groups == Groups::of_the_batch && !call.arguments().has(kMean)) return nb::none();
  if (convention.has_normalized_shape && !find_axes(x, call.arguments())) return nb::none();
  return call.run();
}

/// Returns `operate()` if the tensors can go straight to a kernel, and no argument is refused.
template <class Operate>
nb::object attempt(std::span<const nb::handle> tensors, const Operate& operate) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && !is_torch_tensor(tensor)) return nb::none();
  }
  if (torch_route(tensors) != TorchRoute::direct) return nb::none();
  try {
    return operate();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_type && error.code() != ErrorCode::invalid_value) throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  }
  return nb::none();
}

nb::object make_direct_route(const char* operation, const nb::iterable& names,
                             const nb::dict& given) {
  const auto flag = [&](const char* name) { return nb::cast<bool>(given[name]); };
  const Convention convention = {.has_normalized_shape = flag("has_normalized_shape"),
                                 .keeps_channels_last = flag("keeps_channels_last"),
                                 .keeps_any_order = flag("keeps_any_order"),
                                 .is_widened_on_cpu = flag("cpu"),
                                 .is_widened_on_cuda = flag("cuda"),
                                 .default_eps = immortal(given["default_eps"])};
  nb::dict fixed;
  fixed["stream"] = as_pytorch();
  return make_function(operation, names, fixed, [convention](const Operator& op, Values& values) {
    std::array<nb::handle, kRoleCount> tensors;
    std::size_t count = 0;
    for (const Parameter& tensor : op.tensors) {
      if (values[tensor.role].is_valid()) tensors[count++] = values[tensor.role];
    }
    return attempt({tensors.data(), count},
                   [&] { return run_if_ordinary(op, values, convention); });
  });
}

// For statistics that Python has found. Returns True if it has updated the running ones.
nb::object update_running(nb::handle running_mean, nb::handle running_variance, nb::handle means,
                          nb::handle variances, nb::handle count, nb::handle momentum) {
  return attempt(std::array{means, variances, running_mean, running_variance}, [&]() -> nb::object {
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

int find_route(const nb::args& arguments) {
  std::vector<nb::handle> listed;
  listed.reserve(arguments.size());
  for (const nb::handle argument : arguments) listed.push_back(argument);
  const TorchRoute route = torch_route(listed);
  if (route == TorchRoute::dispatcher) return static_cast<int>(route);
  for (const nb::handle argument : listed) {
    if (lacks_torch_memory(argument)) return static_cast<int>(TorchRoute::dispatcher);
  }
  return static_cast<int>(route);
}

}  // namespace

void bind_torch(nb::module_& module) {
  module.attr("AS_PYTORCH") = as_pytorch();
  module.attr("TORCH_DIRECT") = static_cast<int>(TorchRoute::direct);
  module.attr("TORCH_AUTOGRAD") = static_cast<int>(TorchRoute::autograd);
  module.attr("TORCH_DISPATCHER") = static_cast<int>(TorchRoute::dispatcher);
  module.def("torch_route", find_route);
  module.def("torch_direct_route", make_direct_route);
  module.def("torch_is_plainly_stored", is_plainly_stored);
  module.def("torch_are_plain_floats", are_plain_floats, nb::arg().none(), nb::arg("others"));
  module.def("torch_are_plainly_writable", are_plainly_writable, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
  module.def("torch_update_running", update_running, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg().none());
}

}  // namespace normkit::python
