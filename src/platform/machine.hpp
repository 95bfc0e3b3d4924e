// What the operating system says about the processor.
#pragma once

#include <atomic>
#include <string>

#include "core/portable.hpp"

namespace normkit {

inline constexpr int kMaxThreads = 1024;

/// The cores that this process may use, under its affinity mask and any cgroups' quotas.
int usable_cores();

/// Not positive if the system doesn't say.
Index reported_cache_bytes();

/// The size of the largest cache.
inline Index last_level_cache_bytes() {
  // Not a static's initializer, whose lock the child of a fork could find held.
  static std::atomic<Index> known = 0;
  if (const Index bytes = known.load(std::memory_order_relaxed)) return bytes;
  const Index reported = reported_cache_bytes();
  return known = reported > 0 ? reported : Index{16} << 20;
}

std::string processor_name();

}  // namespace normkit
