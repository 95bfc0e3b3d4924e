// A driver's threads and locks don't survive fork(), so a child that called it would hang.
#pragma once

#include <pthread.h>

#include <atomic>

namespace normkit::webgpu {

inline constexpr const char* kForked =
    "this process was forked from one that had used WebGPU; start it afresh instead, as "
    "multiprocessing's 'spawn' does";

/// Whether an ancestor of this process had used a driver.
inline std::atomic<bool> is_forked = false;

/// Called before the first use of a driver.
inline void watch_for_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

}  // namespace normkit::webgpu
