#include "ops/call.hpp"

#include <cmath>
#include <utility>

#include "core/intrinsics.hpp"

namespace normkit {
namespace {

// Leaves room for the sums and products of offsets that layouts and the overlap test form.
constexpr Index kMaxExtent = Index{1} << 57;

bool exceeds_limit(Index a, Index b, Index& product) {
  return multiply_overflows(a, b, product) || product > kMaxExtent || product < -kMaxExtent;
}

}  // namespace

Call::Call(std::string_view operation, const Argument& lead)
    : operation_(operation),
      lead_name_(lead.name),
      device_(lead.device),
      backend_(find_backend(device_)) {
  require_float(lead);
  if (backend_ == nullptr) {
    refuse(lead.name, " is on device ", device_,
           ", but must be on cpu, or a cuda or webgpu device");
  }
  support_ = &backend_->support(device_);
  admit(lead, true);
}

void Call::require_statistics_output(const Argument& argument) const {
  if (argument.dtype != DType::float32 && argument.dtype != DType::float64) {
    refuse_dtype(argument, "float32 or float64");
  }
}

void Call::require_same_shape(const Argument& argument, const Argument& model) const {
  if (*argument.shape != *model.shape) {
    refuse(argument.name, " has shape ", *argument.shape, ", but must have the shape of ",
           model.name, ", ", *model.shape);
  }
}

void Call::require_non_negative(const char* name, double value) const {
  if (!std::isfinite(value) || value < 0) {
    refuse(name, " is ", value, ", but must be finite and at least 0");
  }
}

bool Call::measure(const Argument& argument, Footprint& footprint) const {
  const Dims& shape = *argument.shape;
  if (argument.strides->size() != shape.size()) {
    refuse(argument.name, " has strides ", *argument.strides, ", but its shape ", shape, " needs ",
           shape.size(), " of them");
  }
  const auto element_size = static_cast<Index>(size_of(argument.dtype));
  bool empty = false;
  Index elements = 1;
  Index lowest = 0;
  Index highest = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) {
      refuse(argument.name, " has shape ", shape, ", but every length must be at least 0");
    }
    if (shape[axis] == 0) {
      empty = true;
      continue;
    }
    Index reach = 0;
    const bool too_large = exceeds_limit(elements, shape[axis], elements) ||
                           exceeds_limit((*argument.strides)[axis], shape[axis] - 1, reach);
    if (!too_large) (reach < 0 ? lowest : highest) += reach;
    if (too_large || highest - lowest > kMaxExtent) {
      refuse(argument.name, " has shape ", shape, " and strides ", *argument.strides,
             ", but must have and span at most 2^57 elements");
    }
  }
  if (empty) return false;

  const auto origin = reinterpret_cast<std::uintptr_t>(argument.data);
  if (origin == 0) {
    refuse(argument.name, " has shape ", shape,
           " and a null data pointer, but must point to its elements");
  }
  if ((origin & static_cast<std::uintptr_t>(element_size - 1)) != 0) {
    refuse(argument.name, " has a misaligned address, but ", argument.dtype,
           " elements must be aligned to ", element_size, " bytes");
  }
  footprint = {.origin = origin,
               .begin = origin + static_cast<std::uintptr_t>(lowest * element_size),
               .end = origin + static_cast<std::uintptr_t>((highest + 1) * element_size),
               .element_size = element_size,
               .shape = argument.shape,
               .strides = argument.strides};
  const bool exceeds_any_buffer =
      argument.device == device_ && support_->max_buffer_bytes != 0 &&
      std::cmp_greater(footprint.end - footprint.begin, support_->max_buffer_bytes);
  if (footprint.begin > origin || footprint.end <= origin || exceeds_any_buffer) {
    refuse(argument.name, " has shape ", shape, " and strides ", *argument.strides,
           ", which leave the address space, but must stay within it");
  }
  return true;
}

void Call::require_within_buffers() const {
  for (int i = 0; i < count_; ++i) {
    const Footprint& footprint = admitted_[i].footprint;
    const auto buffer = backend_->buffer_of(footprint.origin);
    if (!buffer || (footprint.begin >= buffer->begin && footprint.end <= buffer->end)) continue;
    refuse(admitted_[i].name, " has shape ", *footprint.shape, " and strides ", *footprint.strides,
           " from byte ", static_cast<Index>(footprint.origin - buffer->begin),
           " of its buffer, but must stay within that buffer's ", buffer->end - buffer->begin,
           " bytes");
  }
}

void Call::require_apart(const Admitted& a, const Admitted& b) const {
  const Overlap overlap = find_overlap(a.footprint, b.footprint);
  if (overlap == Overlap::no) return;
  const Admitted& output = a.is_output ? a : b;
  const Admitted& other = a.is_output ? b : a;
  refuse(
      output.name, overlap == Overlap::yes ? " overlaps " : " may overlap ", other.name,
      ", but an output must share no elements with another tensor, unless it is exactly the input "
      "that it replaces");
}

void Call::admit(const Argument& argument, bool replaces) {
  if (argument.device != device_) {
    refuse(argument.name, " is on ", argument.device, ", but must be on the device of ", lead_name_,
           ", ", device_);
  }
  if (!support_->has_float64 && argument.dtype == DType::float64)
    refuse_dtype(argument, argument.is_output ? "narrower" : "float16, bfloat16 or float32", ": ",
                 support_->name, " has no float64");
  Admitted& added = admitted_.at(count_);
  if (!measure(argument, added.footprint)) return;
  added.name = argument.name;
  added.dtype = argument.dtype;
  added.is_output = argument.is_output;
  added.is_replaceable = replaces && !argument.is_output;

  if (argument.is_output && find_self_overlap(added.footprint) != Overlap::no) {
    refuse(argument.name, " has shape ", *argument.shape, " and strides ", *argument.strides,
           ", so its elements may overlap, but each element of an output needs its own memory");
  }
  for (int i = 0; i < count_; ++i) {
    const Admitted& earlier = admitted_[i];
    if (!added.is_output && !earlier.is_output) continue;
    const bool in_place = replaces && earlier.is_replaceable && earlier.dtype == argument.dtype &&
                          same_elements(added.footprint, earlier.footprint);
    if (in_place) continue;
    // Of a fused add's two results, the message is about `out`.
    const bool is_about_earlier = replaces && earlier.is_output;
    require_apart(is_about_earlier ? earlier : added, is_about_earlier ? added : earlier);
  }
  end_of_tensors_ = std::max(end_of_tensors_, added.footprint.end);
  ++count_;
}

void Call::admit_like(const Argument& argument, const Argument& model, bool replaces) {
  if (argument.dtype != model.dtype)
    refuse_dtype(argument, model.dtype, ", as ", model.name, " is");
  require_same_shape(argument, model);
  admit(argument, replaces);
}

void Call::admit_from_host(const Argument& argument) {
  if (argument.device == Device::cpu() && device_ != Device::cpu()) {
    Footprint unused{};
    measure(argument, unused);
  } else {
    admit(argument);
  }
}

void Call::hand_over(Plan& plan, const Context& context) const {
  if (context.parallel_for.run != nullptr && context.parallel_for.threads < 1)
    refuse("parallel_for has ", context.parallel_for.threads, " threads, but needs at least 1");
  const Job job = {.operation = operation_, .device = device_, .context = &context};
  if (context.explanation != nullptr) return backend_->explain(plan, job);
  admit_scratch(context.scratch, context.scratch_bytes);
  if (support_->max_buffer_bytes != 0) require_within_buffers();
  backend_->execute(plan, job);
}

void Call::admit_scratch(const void* scratch, std::size_t bytes) const {
  if (scratch == nullptr || bytes == 0) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(scratch);
  if (std::cmp_greater(bytes, kMaxExtent) || begin + bytes < begin) {
    refuse("scratch has ", bytes, " bytes, but must lie within the address space");
  }
  const Dims shape = {static_cast<Index>(bytes)};
  const Dims strides = {1};
  const Admitted memory = {
      "scratch", DType::float32, true, false, {begin, begin, begin + bytes, 1, &shape, &strides}};
  for (int i = 0; i < count_; ++i) require_apart(memory, admitted_[i]);
}

}  // namespace normkit
