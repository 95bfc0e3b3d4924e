// Memory for programs that have no array library of their own. The operators need none of this.
#pragma once

#include <cstddef>
#include <utility>

#include "normkit/export.h"
#include "normkit/tensor.hpp"

namespace normkit {

/// Owns uninitialized bytes on a device, aligned to at least 64. Large host buffers use huge pages
/// and a small pool, since page faults in fresh memory cost more than an operator does. Freeing a
/// CUDA buffer waits for the device.
class NORMKIT_API Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes, Device device = {});
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(device_, other.device_);
    return *this;
  }
  ~Buffer();

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  [[nodiscard]] Device device() const { return device_; }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  Device device_;
};

/// Copies bytes within or between devices, after the work already on `stream`, and waits for them.
NORMKIT_API void copy_bytes(void* to, Device to_device, const void* from, Device from_device,
                            std::size_t bytes, void* stream = nullptr);

/// Waits for the work on a device's `stream`, and throws if any of it failed.
NORMKIT_API void synchronize(Device device, void* stream = nullptr);

}  // namespace normkit
