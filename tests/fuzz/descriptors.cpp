#include "descriptors.hpp"

#include <algorithm>
#include <cstring>

namespace normkit::fuzz {
namespace {

// The library takes anything larger for a struct that was never initialized, and doesn't read it.
constexpr std::size_t kLargestStruct = 1024;

}  // namespace

void Descriptors::use_axes(const Dims& axes) {
  parameter_shape_ = select(trial_.shape, axes, true, trial_.choose.coin());
  if (trial_.choose.below(8) == 7) parameter_shape_ = trial_.shape;
  statistic_shape_ = select(trial_.shape, axes, false, trial_.choose.coin());
}

void Descriptors::use_channels(const Dims& statistics) {
  parameter_shape_ = {trial_.length(1)};
  statistic_shape_ = statistics;
}

normkit_dtype Descriptors::draw_dtype() {
  if (trial_.choose.below(4) != 3) return trial_.choose.mostly<normkit_dtype>(0);
  y_dtype_ = trial_.float_type();
  return static_cast<normkit_dtype>(y_dtype_);
}

std::size_t Descriptors::axis_count(const Dims& axes) {
  const auto count = trial_.choose.mostly<std::size_t>(axes.size());
  if (count <= kMaxRank) return axes.size();
  trial_.expect_refusal("there are too many axes");
  return count;
}

const std::int64_t* Descriptors::array(const Dims& values) {
  if (trial_.choose.rarely()) {
    trial_.hide_some();
    return nullptr;
  }
  // An empty list needs an address too, since null stands for the default.
  const std::size_t bytes = std::max<std::size_t>(values.size() * sizeof(std::int64_t), 1);
  auto* const copy = static_cast<std::int64_t*>(trial_.memory.allocate(bytes));
  std::copy(values.begin(), values.end(), copy);
  return copy;
}

const normkit_tensor* Descriptors::required(Role role, bool is_output) {
  if (role == Role::like_x || role == Role::like_y) {
    const DType dtype = role == Role::like_y ? y_dtype_ : trial_.dtype;
    return describe(trial_.tensor(trial_.shape, dtype, is_output));
  }
  if (role == Role::parameter) {
    const DType dtype = trial_.choose.among({trial_.dtype, DType::float32});
    return describe(trial_.tensor(parameter_shape_, dtype, is_output));
  }
  const DType dtype = role == Role::saved ? DType::float64 : trial_.float_type();
  return describe(
      trial_.tensor(statistic_shape_, is_output ? statistics_dtype(dtype) : dtype, is_output));
}

const normkit_tensor* Descriptors::optional(Role role, bool is_output) {
  return trial_.choose.coin() ? required(role, is_output) : nullptr;
}

Dims Descriptors::broadcast_shape(const Dims& shape) {
  Choices& choose = trial_.choose;
  Dims own;
  for (int axis = choose.among({0, 0, 1, 2}); axis < shape.size(); ++axis)
    own.push_back(choose.below(3) == 2 ? 1 : shape[axis]);
  return own;
}

const normkit_tensor* Descriptors::describe(const Tensor& tensor) {
  Choices& choose = trial_.choose;
  const MutableTensorView& view = tensor.view;
  normkit_tensor described = NORMKIT_TENSOR_INIT(view.data, static_cast<normkit_dtype>(view.dtype),
                                                 view.shape.size(), array(view.shape));
  described.device_kind = static_cast<normkit_device_kind>(view.device.kind);
  described.device_index = view.device.index;
  const bool is_dense = view.strides == row_major_strides(view.shape);
  if (!is_dense || choose.coin()) described.strides = array(view.strides);

  if (const std::int32_t rank = choose.mostly(0); rank < 0 || rank > kMaxRank) {
    described.rank = rank;
    trial_.expect_refusal("a rank is out of range");
  }
  if (view.data != nullptr) {
    // Together these are still the tensor's address, unless their sum wraps round.
    described.byte_offset = choose.mostly(choose.among<std::uint64_t>({0, 0, 3, 4096}));
    described.data = reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(view.data) -
                                                   described.byte_offset);
  }

  const normkit_tensor* const passed = pass(described);
  // With their defaults, the missing fields would describe memory that isn't there.
  const bool is_cut = passed != nullptr && passed->struct_size < sizeof described;
  if (is_cut || (!is_dense && described.strides == nullptr)) trial_.forbid_running();
  return passed;
}

const void* Descriptors::pass_bytes(const void* value, std::size_t size) {
  Choices& choose = trial_.choose;
  const std::size_t claimed = choose.rarely() ? 4 * choose.below(40) : choose.mostly(size);
  const bool is_null = choose.rarely();
  if (is_null || claimed < size) trial_.hide_some();
  if (is_null) return nullptr;

  const bool is_readable = claimed >= sizeof claimed && claimed <= kLargestStruct;
  const std::size_t bytes = is_readable ? claimed : sizeof claimed;
  auto* const copy = static_cast<unsigned char*>(trial_.memory.allocate(bytes));
  std::memcpy(copy, value, std::min(size, bytes));
  std::memcpy(copy, &claimed, sizeof claimed);
  if (bytes > size && choose.coin()) {
    copy[bytes - 1] = 1;
    trial_.expect_refusal("a field from a later release is set");
  }
  return copy;
}

}  // namespace normkit::fuzz
