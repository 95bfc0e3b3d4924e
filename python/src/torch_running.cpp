#include "torch_running.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "torch_library.hpp"

namespace normkit::python {
namespace {

std::optional<Extent> writable_extent(nb::handle tensor) {
  static const nb::handle is_inference = interned("is_inference");
  const std::optional<Extent> extent = torch_extent(tensor);
  if (!extent || extent->is_expanded || tensor.attr(is_inference)().is(Py_True)) {
    return std::nullopt;
  }
  return extent;
}

}  // namespace

bool are_plainly_writable(nb::handle mean, nb::handle variance, nb::handle x, nb::handle weight,
                          nb::handle bias) {
  const std::optional<Extent> first = writable_extent(mean);
  const std::optional<Extent> second = writable_extent(variance);
  if (!first || !second || first->meets(*second)) return false;
  const auto is_apart = [one = *first, other = *second](nb::handle tensor) {
    if (tensor.is_none()) return true;
    const std::optional<Extent> read = torch_extent(tensor);
    return read && !read->meets(one) && !read->meets(other);
  };
  return is_apart(x) && is_apart(weight) && is_apart(bias);
}

nb::handle saving_devices() {
  static const nb::handle devices = immortal(nb::list(nb::make_tuple(interned("cuda"))));
  return devices;
}

KeptStatistics::KeptStatistics(OperatorCall& call, Values& values) : call_(call), x_(values[kX]) {
  const nb::handle stacked = std::exchange(values[kSavedMean], {});
  call.read_inputs();
  if (is_given(stacked)) {
    const bool has_rstd = call.arguments().op.find(kSavedRstd) != nullptr;
    set_halves(stacked, kSavedMean, has_rstd ? kSavedRstd : kSavedVariance);
  }
  for (const Role role : {kRunningMean, kRunningVariance}) {
    const nb::handle running = std::exchange(values[role], {});
    if (!is_given(running)) continue;
    const char* const name = role == kRunningMean ? "running_mean" : "running_var";
    call.arguments().set(role,
                         running_[role - kRunningMean].emplace(call.call().input(name, running)));
  }
}

bool KeptStatistics::are_worth_saving() const {
  static const nb::handle cpu = interned("cpu");
  static const nb::handle cuda = interned("cuda");
  const Arguments& arguments = call_.arguments();
  const TensorView& x = call_.call().first();
  if (arguments.op.groups == Groups::along_axes || arguments.op.is_gradient() ||
      arguments.has(kMean) || x.dtype == DType::float64) {
    return false;
  }
  const nb::handle device = x.device.kind == DeviceKind::cpu ? cpu : cuda;
  return PySequence_Contains(saving_devices().ptr(), device.ptr()) == 1;
}

void KeptStatistics::save() {
  const bool is_of_batch = call_.arguments().op.groups == Groups::of_the_batch;
  const Role first = is_of_batch ? kUsedMean : kMean;
  const MutableTensorView half = describe_result(call_.arguments(), first);
  Dims shape = {2};
  for (const std::int64_t length : half.shape) shape.push_back(length);
  const MutableTensorView both(nullptr, DType::float64, shape, {}, half.device);
  Call& call = call_.call();
  saved_ = call.library().allocate(
      call.argument("x", x_),
      {.dtype = both.dtype, .shape = both.shape, .strides = both.strides, .device = both.device},
      std::nullopt);
  call.scope().new_result = saved_;
  set_halves(saved_, first, is_of_batch ? kUsedVariance : kRstd);
}

void KeptStatistics::set_halves(nb::handle stacked, Role first, Role second) {
  const MutableTensorView both = call_.call().input("statistics", stacked);
  if (both.shape.empty() || both.shape[0] != 2) {
    call_.call().argument("statistics", stacked).refuse(ErrorCode::invalid_value, "must be a pair");
  }
  MutableTensorView half = both;
  half.shape = half.strides = {};
  for (int axis = 1; axis < both.shape.size(); ++axis) {
    half.shape.push_back(both.shape[axis]);
    half.strides.push_back(both.strides[axis]);
  }
  call_.arguments().set(first, halves_[0].emplace(half));
  if (element_count(both) > 0) {
    half.data = static_cast<std::byte*>(both.data) +
                (both.strides[0] * static_cast<std::int64_t>(size_of(both.dtype)));
  }
  call_.arguments().set(second, halves_[1].emplace(half));
}

}  // namespace normkit::python
