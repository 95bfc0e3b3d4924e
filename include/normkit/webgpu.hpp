// Sharing devices, buffers and command encoders with a program that uses wgpu-native itself.
// `Device::webgpu()` and `Buffer` need none of this.
//
// A tensor's `data` on a WebGPU device is an address that normkit gives to each buffer. Offsets may
// be added to it, but it can't be dereferenced.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "normkit/export.h"
#include "normkit/tensor.hpp"

// What WGPUDevice, WGPUBuffer and WGPUCommandEncoder point to.
struct WGPUDeviceImpl;
struct WGPUBufferImpl;
struct WGPUCommandEncoderImpl;

namespace normkit::webgpu {

/// Names the file of wgpu-native 27, for use unless NORMKIT_WGPU_LIBRARY names another. It has no
/// effect once the library is loaded. Without either, normkit takes the copy that the program is
/// linked to, or else the system's.
NORMKIT_API void set_library_path(std::string_view path);

struct DeviceOptions {
  /// Use only what every WebGPU device has: the default limits and no optional feature.
  bool portable = false;
};

/// Opens another device on the adapter of `Device::webgpu()`.
NORMKIT_API Device open_device(const DeviceOptions& options = {});

/// Lets normkit use the caller's device, within the limits and features that it was created with.
NORMKIT_API Device adopt_device(WGPUDeviceImpl* device);

/// Ends the use of an opened or adopted device. Its buffers can then only be freed.
NORMKIT_API void close_device(Device device);

/// The WGPUDevice, which stays valid until it is closed.
NORMKIT_API WGPUDeviceImpl* device_handle(Device device);

/// How many pipelines have been compiled for a device.
NORMKIT_API std::size_t pipeline_count(Device device);

/// Gives the caller's buffer an address, and keeps it alive. It must belong to `device` and have
/// the usage Storage; `copy_bytes` also needs CopySrc and CopyDst.
class NORMKIT_API ImportedBuffer {
 public:
  ImportedBuffer(WGPUBufferImpl* buffer, Device device);
  ImportedBuffer(const ImportedBuffer&) = delete;
  ImportedBuffer& operator=(const ImportedBuffer&) = delete;
  ImportedBuffer(ImportedBuffer&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  ImportedBuffer& operator=(ImportedBuffer&& other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }
  ~ImportedBuffer();

  [[nodiscard]] void* data() const { return data_; }

 private:
  void* data_ = nullptr;
};

struct BufferPosition {
  WGPUBufferImpl* buffer;
  std::uint64_t offset;  ///< In bytes.
};

/// Where an address lies, such as a `Buffer`'s.
NORMKIT_API BufferPosition locate(const void* data, Device device);

/// A command encoder for normkit's calls alone. Those that have it as their `Context::stream` run
/// when it is submitted, and cost one compute pass and one submission together.
class NORMKIT_API Recording {
 public:
  explicit Recording(Device device);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  /// Drops what was not submitted.
  ~Recording();

  /// Refused after `submit`.
  [[nodiscard]] WGPUCommandEncoderImpl* stream() const;

  /// Starts the calls, and doesn't wait for them.
  void submit();

 private:
  Device device_;
  WGPUCommandEncoderImpl* encoder_ = nullptr;
};

}  // namespace normkit::webgpu
