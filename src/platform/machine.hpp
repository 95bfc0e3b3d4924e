// What the operating system says about the processor.
#pragma once

#include <string>

#include "core/portable.hpp"

namespace normkit {

inline constexpr int kMaxThreads = 1024;

/// The cores that this process may use, under both its affinity mask and its cgroups' quotas.
int usable_cores();

/// The size of the largest cache.
Index last_level_cache_bytes();

std::string processor_name();

}  // namespace normkit
