#include "kernel.hpp"

#include "normkit/error.hpp"
#include "normkit/runtime.hpp"

namespace normkit::ort {
namespace {

std::optional<std::size_t> slot_at(const Slots& slots, std::size_t index) {
  return index < slots.size() ? slots[index] : std::nullopt;
}

template <class View>
View required(const std::optional<View>& tensor, const char* kind, std::size_t index) {
  if (tensor) return *tensor;
  throw Error(ErrorCode::invalid_value, "normkit: " + std::string(kind) + " " +
                                            std::to_string(index) + " is omitted, but is required");
}

void run_on_host_threads(void* host, int count, ParallelFor::Task task, void* argument) {
  struct Work {
    ParallelFor::Task task;
    void* argument;
  } work = {task, argument};
  const auto run_one = [](void* erased, std::size_t index) {
    const Work& own = *static_cast<const Work*>(erased);
    own.task(own.argument, static_cast<int>(index));
  };
  check(api().KernelContext_ParallelFor(static_cast<const OrtKernelContext*>(host), run_one,
                                        static_cast<std::size_t>(count), 0, &work));
}

}  // namespace

std::optional<TensorView> Invocation::input(std::size_t index) const {
  const std::optional<std::size_t> slot = slot_at(inputs_, index);
  if (!slot) return std::nullopt;
  const auto* tensor = ask<const OrtValue*>(api().KernelContext_GetInput, host_, *slot);
  if (tensor == nullptr) return std::nullopt;
  return view_of(tensor);
}

TensorView Invocation::required_input(std::size_t index) const {
  return required(input(index), "input", index);
}

std::optional<MutableTensorView> Invocation::output(std::size_t index, const Dims& shape) const {
  const std::optional<std::size_t> slot = slot_at(outputs_, index);
  if (!slot) return std::nullopt;
  auto* tensor = ask<OrtValue*>(api().KernelContext_GetOutput, host_, *slot, shape.data(),
                                static_cast<std::size_t>(shape.size()));
  if (tensor == nullptr) return std::nullopt;
  const TensorView view = view_of(tensor);
  return MutableTensorView(const_cast<void*>(view.data), view.dtype, view.shape, view.strides);
}

MutableTensorView Invocation::required_output(std::size_t index, const Dims& shape) const {
  return required(output(index, shape), "output", index);
}

// The host doesn't tell how many threads it has. If they are fewer, the first tasks do all the
// work.
Context Invocation::context() const {
  return {
      .parallel_for = {.run = run_on_host_threads, .user = host_, .threads = get_num_threads()}};
}

}  // namespace normkit::ort
