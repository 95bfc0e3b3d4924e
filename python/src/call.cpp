#include "call.hpp"

#include <utility>

#include "array.hpp"
#include "torch_threads.hpp"

namespace normkit::python {
namespace {

// About 10 µs of work. Taking the GIL back from a busy thread can cost far more than a shorter
// call.
constexpr double kLongCallElements = 1 << 15;

}  // namespace

Call::Call(const char* operation, const char* first_name, nb::handle first, nb::handle stream,
           Scope scope)
    : first_{.operation = operation, .name = first_name, .value = first},
      library_(library_of(first_)),
      scope_(std::move(scope)),
      first_view_(library_.view(first_, scope_)) {
  const bool is_cuda = first_view_.device.kind == DeviceKind::cuda;
  must_wait_ = is_cuda && library_.must_wait();
  // Freeing one of normkit's own arrays would wait for the device.
  if (&library_ != &array_library()) lend_scratch_on_cuda();
  if (first_view_.device.kind == DeviceKind::webgpu) {
    if (!stream.is_none()) recording_ = read_recording(argument("stream", stream), first_name);
    require_submitted(first_, recording_.get());
  } else if (stream.is(as_pytorch())) {
    if (is_cuda) {
      context_.stream = library_.current_stream(first_view_.device);
    } else {
      context_.parallel_for = torch_threads();
    }
  } else if (!stream.is_none()) {
    const Argument given = argument("stream", stream);
    if (is_recording(stream)) {
      given.refuse(ErrorCode::invalid_value, std::string("is a Recording, but ") + first_name +
                                                 " is on " + to_string(first_view_.device) +
                                                 ", and must be on webgpu for that");
    }
    given_stream_ = context_.stream = read_stream(given);
    if (!is_cuda) {
      given.refuse_value(ErrorCode::invalid_value,
                         std::string("None, since ") + first_name + " is on the CPU");
    }
  } else if (is_cuda) {
    context_.stream = library_.current_stream(first_view_.device);
  }
}

TensorView Call::input(const char* name, nb::handle array) {
  const Argument given = argument(name, array);
  return view(library_of(given), given);
}

std::optional<TensorView> Call::optional_input(const char* name, nb::handle array) {
  if (array.is_none()) return std::nullopt;
  return input(name, array);
}

MutableTensorView Call::output(nb::handle out, const char* name) {
  if (out.is_none()) return allocate(layout_like(first_view_));
  const Argument given = argument(name, out);
  Library& library = library_of(given);
  if (library_.is_immutable() || library.is_immutable()) {
    given.refuse(ErrorCode::invalid_type, "is given, but must be None: JAX arrays are immutable");
  }
  library.require_writable(given);
  results_.at(result_count_++) = {.array = nb::borrow(out), .library_to_notify = &library};
  return view(library, given);
}

void Call::skip_result() { results_.at(result_count_++).array = nb::none(); }

MutableTensorView Call::new_result(DType dtype, const Dims& shape, const Dims& strides) {
  return allocate({.dtype = dtype,
                   .shape = shape,
                   .strides = strides.empty() ? row_major_strides(shape) : strides,
                   .device = first_view_.device});
}

MutableTensorView Call::statistic_of_shape(const Dims& shape) {
  return new_result(statistics_dtype(first_view_.dtype), shape);
}

MutableTensorView Call::statistic(const Dims& axes, std::optional<DType> dtype) {
  return new_result(dtype.value_or(statistics_dtype(first_view_.dtype)),
                    statistics_shape(first_view_.shape, axes, first_.operation));
}

void* Call::allocate_scratch(void* lender, std::size_t bytes) {
  const auto [call, released] = *static_cast<Lender*>(lender);
  const bool was_released = released->has_value();
  released->reset();
  const auto length = static_cast<std::int64_t>((bytes + sizeof(float) - 1) / sizeof(float));
  nb::object array;
  void* const data = call->allocate({.dtype = DType::float32,
                                     .shape = {length},
                                     .strides = {1},
                                     .device = call->first_view_.device},
                                    array)
                         .data;
  call->scope_.owners.push_back(std::move(array));
  if (was_released) released->emplace();
  return data;
}

MutableTensorView Call::view(Library& library, const Argument& array) {
  MutableTensorView seen = library.view(array, scope_);
  must_wait_ |= seen.device.kind == DeviceKind::cuda && library.must_wait();
  if (seen.device.kind == DeviceKind::webgpu) require_submitted(array, recording_.get());
  return seen;
}

MutableTensorView Call::allocate(const ResultLayout& layout) {
  return allocate(layout, results_.at(result_count_++).array);
}

MutableTensorView Call::allocate(const ResultLayout& layout, nb::object& array) {
  array = library_.allocate(first_, layout, given_stream_);
  scope_.new_result = array;
  return library_.view(argument("the result", array), scope_);
}

std::unique_lock<std::mutex> Call::join_recording() {
  if (!recording_) return {};
  std::unique_lock lock(recording_->mutex);
  context_.stream = recording_->commands.stream();
  return lock;
}

bool Call::is_long() const {
  if (first_view_.device.kind == DeviceKind::webgpu) return true;  // It may compile a shader.
  return must_wait_ || element_count(first_view_) >= kLongCallElements;
}

nb::object Call::finish() {
  for (const Result& result : results_) {
    if (result.library_to_notify != nullptr) result.library_to_notify->mark_written(result.array);
    if (recording_ && result.array.is_valid()) mark_recorded(result.array, recording_);
  }
  if (result_count_ == 1) return std::move(results_[0].array);
  nb::object tuple = checked(PyTuple_New(result_count_));
  for (int i = 0; i < result_count_; ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, results_[i].array.release().ptr());
  }
  return tuple;
}

}  // namespace normkit::python
