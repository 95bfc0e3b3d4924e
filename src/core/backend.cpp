#include "core/backend.hpp"

#include <memory>

#include "core/fail.hpp"

namespace normkit {
namespace {

#ifndef NORMKIT_HAS_CUDA
constexpr const char* kBuiltWithoutCuda =
    "normkit was built without CUDA; build it again with nvcc on the PATH";
#endif

}  // namespace

// Refusing by size alone keeps success from depending on where the buffer happens to lie.
void require_scratch(std::string_view operation, const Context& context, std::size_t required) {
  if (context.scratch != nullptr && context.scratch_bytes < required) {
    fail(ErrorCode::invalid_value, operation, "scratch has ", context.scratch_bytes,
         " bytes, but this call needs ", required);
  }
}

Context with_allocated_scratch(std::string_view operation, Context context, std::size_t bytes) {
  if (bytes == 0 || context.scratch != nullptr || context.allocator.allocate == nullptr)
    return context;
  context.scratch = context.allocator.allocate(context.allocator.user, bytes);
  context.scratch_bytes = bytes;
  if (context.scratch == nullptr)
    fail(ErrorCode::out_of_memory, operation, "the allocator has no ", bytes, " bytes of scratch");
  return context;
}

std::byte* Job::supplied_scratch(std::size_t bytes) const {
  if (bytes == 0) return nullptr;
  std::size_t space = bytes + kScratchAlignment - 1;
  require_scratch(operation, *context, space);
  void* start = with_allocated_scratch(operation, *context, space).scratch;
  if (start == nullptr) return nullptr;
  return static_cast<std::byte*>(std::align(kScratchAlignment, bytes, start, space));
}

const Backend& backend_for(std::string_view operation, Device device) {
  if (device == Device::cpu()) return cpu_backend();
  if (!is_known(device)) {
    fail(ErrorCode::invalid_value, operation, "the device is ", device,
         ", but must be cpu, or a cuda or webgpu device");
  }
  if (device.kind == DeviceKind::webgpu) {
    if (webgpu_backend() != nullptr) return *webgpu_backend();
    fail(ErrorCode::unavailable, operation, device, " is unavailable: ", kBuiltWithoutWebGpu);
  }
#ifdef NORMKIT_HAS_CUDA
  return cuda_backend();
#else
  fail(ErrorCode::unavailable, operation, device, " is unavailable: ", kBuiltWithoutCuda);
#endif
}

std::vector<BackendInfo> backends() {
#ifdef NORMKIT_HAS_CUDA
  const BackendInfo cuda = cuda_backend().describe();
#else
  const BackendInfo cuda = {"cuda", {}, kBuiltWithoutCuda};
#endif
  return {cpu_backend().describe(), cuda,
          webgpu_backend() != nullptr ? webgpu_backend()->describe()
                                      : BackendInfo{"webgpu", {}, kBuiltWithoutWebGpu}};
}

const char* version() noexcept { return NORMKIT_VERSION_STRING; }

}  // namespace normkit
