// The bind groups of earlier calls: making one and destroying it is most of a small call's cost.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "webgpu/native/api.hpp"

namespace normkit::webgpu {

using SharedBindGroup = std::shared_ptr<WGPUBindGroupImpl>;

/// It has a lock of its own, so that freeing a buffer never waits for a call.
class BindGroups {
 public:
  /// Null if there is none.
  SharedBindGroup find(const WGPUBindGroupDescriptor& descriptor) {
    const std::scoped_lock lock(mutex_);
    const auto found = groups_.find(key_of(descriptor));
    return found == groups_.end() ? nullptr : found->second;
  }

  void keep(const WGPUBindGroupDescriptor& descriptor, SharedBindGroup group) {
    const std::scoped_lock lock(mutex_);
    if (groups_.size() == kMaxGroups) clear();
    for (const auto& entry : std::span(descriptor.entries, descriptor.entryCount))
      buffers_.insert(entry.buffer);
    groups_.emplace(key_of(descriptor), std::move(group));
  }

  /// Before a buffer is released: a group would keep its memory, and its handle may be used again.
  void let_go_of(WGPUBuffer buffer) {
    const std::scoped_lock lock(mutex_);
    if (buffers_.contains(buffer)) clear();
  }

 private:
  static constexpr std::size_t kMaxGroups = 4096;
  using Key = std::vector<std::uint64_t>;

  static Key key_of(const WGPUBindGroupDescriptor& descriptor) {
    Key key;
    key.reserve((3 * descriptor.entryCount) + 1);
    key.push_back(reinterpret_cast<std::uintptr_t>(descriptor.layout));
    for (const auto& entry : std::span(descriptor.entries, descriptor.entryCount)) {
      key.push_back(reinterpret_cast<std::uintptr_t>(entry.buffer));
      key.push_back(entry.offset);
      key.push_back(entry.size);
    }
    return key;
  }

  void clear() {
    groups_.clear();
    buffers_.clear();
  }

  std::mutex mutex_;
  std::map<Key, SharedBindGroup> groups_;
  std::set<WGPUBuffer> buffers_;
};

}  // namespace normkit::webgpu
