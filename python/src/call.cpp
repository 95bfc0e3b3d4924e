#include "call.hpp"

#include <span>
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
      explainer_(Explainer::behind(stream)),
      library_(library_for(first_)),
      scope_(std::move(scope)),
      first_view_(library_.view(first_, scope_)) {
  if (is_explained()) {
    context_.explanation = &explainer_->explanation;
    return;
  }
  const bool is_cuda = first_view_.device.kind == DeviceKind::cuda;
  must_wait_ = is_cuda && library_.must_wait();
  // The library's allocator can take scratch memory back while the work is still queued, counts it
  // in its limits, and knows what a graph has captured. Freeing one of normkit's own arrays would
  // wait for the device.
  lends_scratch_ = is_cuda && &library_ != &array_library();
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

MutableTensorView Call::input(const char* name, nb::handle array) {
  const Argument given = argument(name, array);
  return view(library_for(given), given);
}

MutableTensorView Call::output(const char* name, nb::handle out) {
  const Argument given = argument(name, out);
  Library& library = library_for(given);
  if (library_.is_immutable() || library.is_immutable()) {
    given.refuse(ErrorCode::invalid_type, "is given, but must be None: JAX arrays are immutable");
  }
  library.require_writable(given);
  results_.at(result_count_++) = {.array = nb::borrow(out), .library_to_notify = &library};
  return view(library, given);
}

MutableTensorView Call::updated(const char* name, nb::handle array) {
  ++updated_count_;
  return output(name, array);
}

void Call::skip_result() { results_.at(result_count_++).array = nb::none(); }

MutableTensorView Call::new_result(const MutableTensorView& described, bool is_like_first) {
  return allocate(described, is_like_first, results_.at(result_count_++).array);
}

MutableTensorView Call::new_temporary(const MutableTensorView& described) {
  nb::object array;
  MutableTensorView seen = allocate(described, false, array);
  scope_.owners.push_back(std::move(array));
  return seen;
}

void* Call::allocate_scratch(void* lender, std::size_t bytes) {
  const auto [call, released] = *static_cast<Lender*>(lender);
  const bool was_released = released->has_value();
  released->reset();
  const auto length = static_cast<std::int64_t>((bytes + sizeof(float) - 1) / sizeof(float));
  void* const data = call->new_temporary({nullptr, DType::float32, {length}}).data;
  if (was_released) released->emplace();
  return data;
}

MutableTensorView Call::view(Library& library, const Argument& array) {
  MutableTensorView seen = library.view(array, scope_);
  must_wait_ |= seen.device.kind == DeviceKind::cuda && library.must_wait();
  if (seen.device.kind == DeviceKind::webgpu && !is_explained()) {
    require_submitted(array, recording_.get());
  }
  return seen;
}

MutableTensorView Call::allocate(const MutableTensorView& described, bool is_like_first,
                                 nb::object& array) {
  const ResultLayout layout = {.dtype = described.dtype,
                               .shape = described.shape,
                               .strides = described.strides,
                               .device = first_view_.device,
                               .is_like_first = is_like_first};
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
  for (const Result& result : std::span(results_).first(result_count_)) {
    if (result.library_to_notify != nullptr) result.library_to_notify->mark_written(result.array);
    if (recording_ && !result.array.is_none()) mark_recorded(result.array, recording_);
  }
  const int count = result_count_ - updated_count_;
  if (count == 1) return std::move(results_[0].array);
  nb::object tuple = checked(PyTuple_New(count));
  for (int i = 0; i < count; ++i) {
    set_item(tuple, i, std::move(results_[i].array));
  }
  return tuple;
}

}  // namespace normkit::python
