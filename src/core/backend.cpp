#include "core/backend.hpp"

#include <memory>

#include "core/fail.hpp"

namespace normkit {

std::byte* Job::supplied_scratch(std::size_t bytes) const {
  if (bytes == 0) return nullptr;
  std::size_t space = bytes + Plan::kAlignment - 1;
  void* start = context->scratch;
  // Refusing by size alone keeps success from depending on where the buffer happens to lie.
  if (start != nullptr && context->scratch_bytes < space) {
    fail(ErrorCode::invalid_value, operation, "scratch has ", context->scratch_bytes,
         " bytes, but this call needs ", space);
  }
  if (start == nullptr && context->allocator.allocate != nullptr) {
    start = context->allocator.allocate(context->allocator.user, space);
    if (start == nullptr)
      fail(ErrorCode::out_of_memory, operation, "the allocator has no ", space,
           " bytes of scratch");
  }
  if (start == nullptr) return nullptr;
  return static_cast<std::byte*>(std::align(Plan::kAlignment, bytes, start, space));
}

void Backend::refuse(std::string_view operation, Device device) const {
  fail(ErrorCode::unavailable, operation, device,
       " is unavailable: ", describe().unavailable_reason);
}

void Backend::explain(Plan& /*plan*/, const Job& job) const { refuse(job.operation, job.device); }
void Backend::execute(Plan& /*plan*/, const Job& job) const { refuse(job.operation, job.device); }
void* Backend::allocate(std::size_t /*bytes*/, Device device) const { refuse("Buffer", device); }
void Backend::synchronize(Device device, void* /*stream*/) const { refuse("synchronize", device); }
void Backend::copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, Device device,
                   void* /*stream*/) const {
  refuse("copy_bytes", device);
}

bool Backend::explains_own_device(const Job& job) const {
  return job.context->explanation->model.empty() &&
         std::ranges::any_of(describe().devices,
                             [&](const DeviceInfo& info) { return info.device == job.device; });
}

const Backend* find_backend(Device device) {
  if (device == Device::cpu()) return &cpu_backend();
  if (device.index < 0) return nullptr;
  if (device.kind == DeviceKind::cuda) return &cuda_backend();
  return device.kind == DeviceKind::webgpu ? &webgpu_backend() : nullptr;
}

const Backend& backend_for(std::string_view operation, Device device) {
  if (const Backend* const backend = find_backend(device)) return *backend;
  fail(ErrorCode::invalid_value, operation, "the device is ", device,
       ", but must be cpu, or a cuda or webgpu device");
}

std::vector<BackendInfo> backends() {
  return {cpu_backend().describe(), cuda_backend().describe(), webgpu_backend().describe()};
}

const char* version() noexcept { return NORMKIT_VERSION_STRING; }

}  // namespace normkit
