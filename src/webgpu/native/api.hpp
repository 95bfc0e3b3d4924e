// wgpu-native's functions, loaded at run time so that normkit works without the library.
#pragma once

#include <webgpu.h>
#include <wgpu.h>

#include <memory>
#include <string>
#include <string_view>

namespace normkit::webgpu {

// clang-format off
#define NORMKIT_WGPU_FUNCTIONS(X) \
  X(AdapterGetInfo) X(AdapterGetLimits) X(AdapterHasFeature) X(AdapterInfoFreeMembers) \
  X(AdapterRequestDevice) X(BindGroupLayoutRelease) X(BindGroupRelease) X(BufferAddRef) \
  X(BufferGetConstMappedRange) X(BufferGetSize) X(BufferGetUsage) X(BufferMapAsync) \
  X(BufferRelease) X(BufferUnmap) X(CommandBufferRelease) X(CommandEncoderBeginComputePass) \
  X(CommandEncoderCopyBufferToBuffer) X(CommandEncoderFinish) X(CommandEncoderRelease) \
  X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderEnd) X(ComputePassEncoderRelease) \
  X(ComputePassEncoderSetBindGroup) X(ComputePassEncoderSetPipeline) X(ComputePipelineRelease) \
  X(CreateInstance) X(DeviceAddRef) X(DeviceCreateBindGroup) X(DeviceCreateBindGroupLayout) \
  X(DeviceCreateBuffer) X(DeviceCreateCommandEncoder) X(DeviceCreateComputePipeline) \
  X(DeviceCreatePipelineLayout) X(DeviceCreateShaderModule) X(DeviceGetLimits) X(DeviceGetQueue) \
  X(DeviceHasFeature) X(DevicePoll) X(DevicePopErrorScope) X(DevicePushErrorScope) \
  X(DeviceRelease) X(GetVersion) X(InstanceRelease) X(InstanceRequestAdapter) \
  X(PipelineLayoutRelease) X(QueueRelease) X(QueueSubmitForIndex) X(BufferGetMappedRange) \
  X(ShaderModuleRelease)
// clang-format on

struct Api {
#define NORMKIT_DECLARE(name) decltype(&wgpu##name) name;  // NOLINT(bugprone-macro-parentheses)
  NORMKIT_WGPU_FUNCTIONS(NORMKIT_DECLARE)
#undef NORMKIT_DECLARE
};

/// Returns why the library can't be used, or nothing. After a failure it tries again.
std::string load_library();

/// Only once it is loaded.
const Api& api();

inline std::string to_text(WGPUStringView view) {
  if (view.data == nullptr) return {};
  return view.length == WGPU_STRLEN ? std::string(view.data) : std::string(view.data, view.length);
}

inline WGPUStringView to_view(std::string_view text) { return {text.data(), text.size()}; }

struct Release {
  void operator()(WGPUBindGroup object) const { api().BindGroupRelease(object); }
  void operator()(WGPUBindGroupLayout object) const { api().BindGroupLayoutRelease(object); }
  void operator()(WGPUBuffer object) const { api().BufferRelease(object); }
  void operator()(WGPUCommandBuffer object) const { api().CommandBufferRelease(object); }
  void operator()(WGPUCommandEncoder object) const { api().CommandEncoderRelease(object); }
  void operator()(WGPUComputePassEncoder object) const { api().ComputePassEncoderRelease(object); }
  void operator()(WGPUComputePipeline object) const { api().ComputePipelineRelease(object); }
  void operator()(WGPUDevice object) const { api().DeviceRelease(object); }
  void operator()(WGPUPipelineLayout object) const { api().PipelineLayoutRelease(object); }
  void operator()(WGPUQueue object) const { api().QueueRelease(object); }
  void operator()(WGPUShaderModule object) const { api().ShaderModuleRelease(object); }
};

/// One reference to an object.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

}  // namespace normkit::webgpu
