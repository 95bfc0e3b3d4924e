// When a driver may be used: its threads and locks don't survive fork(), nor its statics exit().
#pragma once

#include <pthread.h>

#include <atomic>
#include <string_view>

#include "core/exit_gate.hpp"
#include "core/fail.hpp"

namespace normkit::webgpu {

inline constexpr const char* kForked =
    "this process was forked from one that had used WebGPU; start it afresh instead, as "
    "multiprocessing's 'spawn' does";

inline std::atomic<bool> has_used_driver = false;
/// Whether an ancestor of this process had used a driver.
inline std::atomic<bool> is_forked = false;
inline const int kWatchesForForks =
    pthread_atfork(nullptr, nullptr, [] { is_forked = has_used_driver.load(); });

inline constinit ExitGate exit_gate;

/// Held for as long as a thread uses the driver, and taken before any lock.
class DriverUse {
 public:
  DriverUse() { has_used_driver = true; }

  /// Refuses if there is an obstacle.
  explicit DriverUse(std::string_view operation) : DriverUse() {
    if (const char* const reason = obstacle())
      fail(ErrorCode::unavailable, operation, "webgpu is unavailable: ", reason);
  }

  /// Why the driver must be left alone, or null.
  [[nodiscard]] const char* obstacle() const {
    if (is_forked) return kForked;
    return pass_.is_admitted() ? nullptr : ExitGate::kRefusal;
  }

 private:
  ExitGate::Pass pass_{exit_gate};
};

}  // namespace normkit::webgpu
