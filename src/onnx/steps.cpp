#include "onnx/steps.hpp"

#include <algorithm>
#include <limits>

#include "core/fail.hpp"

namespace normkit::onnx {
namespace {

constexpr std::uintptr_t round_up(std::uintptr_t value, std::size_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// The end of the tensor's memory if any of that lies in [begin, begin + bytes), and otherwise 0.
std::uintptr_t end_if_within(const TensorView& tensor, std::uintptr_t begin, std::size_t bytes) {
  if (std::find(tensor.shape.begin(), tensor.shape.end(), 0) != tensor.shape.end()) return 0;
  const auto element_bytes = static_cast<std::int64_t>(size_of(tensor.dtype));
  auto lowest = reinterpret_cast<std::uintptr_t>(tensor.data);
  std::uintptr_t end = lowest + size_of(tensor.dtype);
  for (int axis = 0; axis < tensor.shape.size(); ++axis) {
    const std::int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * element_bytes;
    (reach < 0 ? lowest : end) += static_cast<std::uintptr_t>(reach);
  }
  return lowest < begin + bytes && begin < end ? end : 0;
}

}  // namespace

Steps::Steps(std::string_view op_type, const Inputs& inputs, const Outputs& outputs, Device device,
             const Context& context)
    : op_type_(op_type),
      inputs_(inputs),
      outputs_(outputs),
      device_(device),
      context_{.stream = context.stream,
               .required_scratch_bytes = &last_answer_,
               .parallel_for = context.parallel_for} {}

std::size_t Steps::temporary_bytes() const {
  return temporary_bytes_ == 0 ? 0 : temporary_bytes_ + kAlignment - 1;
}

std::size_t Steps::total_bytes() const {
  return temporary_bytes() + std::max(largest_answer_, last_answer_);
}

void Steps::begin(void* memory, const Context& context) {
  next_address_ = round_up(reinterpret_cast<std::uintptr_t>(memory), kAlignment);
  context_ = context;
}

const Context& Steps::next_context() {
  largest_answer_ = std::max(largest_answer_, last_answer_);
  return context_;
}

// A query reads no memory, but it does refuse tensors that overlap.
std::uintptr_t Steps::unused_address(std::size_t bytes) const {
  for (std::uintptr_t address = next_address_;;) {
    std::uintptr_t end = 0;
    for (const auto& input : inputs_) {
      if (input) end = std::max(end, end_if_within(*input, address, bytes));
    }
    for (const auto& output : outputs_) {
      if (output) end = std::max(end, end_if_within(*output, address, bytes));
    }
    if (end == 0) return address;
    address = round_up(end, kAlignment);
    if (address < end) {
      fail(ErrorCode::out_of_memory, op_type_, "a temporary of ", bytes,
           " bytes exceeds the address space");
    }
  }
}

MutableTensorView Steps::temporary(DType dtype, const Dims& shape, const Dims& strides) {
  // It has no more elements than an admitted tensor, so 64 bits hold its size.
  std::uint64_t exact = size_of(dtype);
  for (const std::int64_t length : shape) exact *= static_cast<std::uint64_t>(length);
  if (exact > std::numeric_limits<std::size_t>::max() / 4) {
    fail(ErrorCode::out_of_memory, op_type_, "a temporary of ", exact,
         " bytes exceeds the address space");
  }
  const std::size_t bytes = round_up(static_cast<std::size_t>(exact), kAlignment);
  if (context_.required_scratch_bytes != nullptr) {
    temporary_bytes_ += bytes;
    next_address_ = unused_address(bytes);
  }
  auto* const data = reinterpret_cast<void*>(next_address_);
  next_address_ += bytes;
  return {data, dtype, shape, strides, device_};
}

void Steps::blend(const BlendTerm& a, const BlendTerm& b, const MutableTensorView& to) {
  normkit::blend(op_type_, a, b, to, next_context());
}

TensorView Steps::as_parameter(const TensorView& parameter, DType dtype) {
  if (parameter.dtype == dtype || parameter.dtype == DType::float32) return parameter;
  const MutableTensorView converted = temporary(statistics_dtype(dtype), parameter.shape);
  convert(parameter, converted);
  return converted;
}

}  // namespace normkit::onnx
