// The buffers of one call. TypeScript knows them by number, and the operators by address. The
// addresses are made up: a plan reads no memory, and serves any call with the same description.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/portable.hpp"
#include "normkit/tensor.hpp"

namespace normkit::js {

/// The core sees WebGL and WebAssembly as further GPUs, so that it runs nothing by itself.
inline constexpr Device kWebGl = Device::webgpu(1);
inline constexpr Device kWasm = Device::webgpu(2);

struct Position {
  int buffer;
  Index offset;  ///< In bytes.
};

class Arena {
 public:
  struct Entry {
    std::uintptr_t address;
    Index bytes;
    /// A copy that only one input lies in, which a result may therefore replace.
    bool is_expendable;
  };

  Arena() = default;
  explicit Arena(Device device) : device_(device) {}

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  void* add(std::string_view operation, double bytes, bool is_expendable = false);

  /// Of an address within a buffer.
  [[nodiscard]] Position locate(const void* data) const;

 private:
  static constexpr std::uintptr_t kAlignment = 256;

  Device device_;
  std::vector<Entry> entries_;
  std::uintptr_t next_address_ = kAlignment;
};

}  // namespace normkit::js
