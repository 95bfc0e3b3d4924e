// normkit/webgpu.hpp in a build without the back end.
#ifndef NORMKIT_HAS_WEBGPU

#include "core/fail.hpp"
#include "normkit/webgpu.hpp"
#include "webgpu/planner/backend.hpp"

namespace normkit {

const Backend& webgpu_backend() {
  static constexpr struct : webgpu::PlanningBackend {
  } kLeftOut{};
  return kLeftOut;
}

namespace webgpu {
namespace {

[[noreturn]] void refuse(std::string_view operation) {
  fail(ErrorCode::unavailable, operation,
       "webgpu is unavailable: ", webgpu_backend().describe().unavailable_reason);
}

}  // namespace

// NOLINTBEGIN(readability-convert-member-functions-to-static)
void set_library_path(std::string_view /*path*/) {}
Device open_device(const DeviceOptions& /*options*/) { refuse("open_device"); }
Device adopt_device(WGPUDeviceImpl* /*device*/) { refuse("adopt_device"); }
void close_device(Device /*device*/) { refuse("close_device"); }
WGPUDeviceImpl* device_handle(Device /*device*/) { refuse("device_handle"); }
std::size_t pipeline_count(Device /*device*/) { refuse("pipeline_count"); }
ImportedBuffer::ImportedBuffer(WGPUBufferImpl* /*buffer*/, Device /*device*/) {
  refuse("ImportedBuffer");
}
ImportedBuffer::~ImportedBuffer() = default;
BufferPosition locate(const void* /*data*/, Device /*device*/) { refuse("locate"); }
Recording::Recording(Device device) : device_(device) { refuse("Recording"); }
Recording::~Recording() = default;
WGPUCommandEncoderImpl* Recording::stream() const { return encoder_; }
void Recording::submit() { refuse("Recording"); }
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace webgpu
}  // namespace normkit

#endif
