// A thread's use of the WebGPU driver.
#pragma once

#include <string_view>

#include "core/fail.hpp"
#include "platform/driver_gate.hpp"

namespace normkit::webgpu {

inline constinit DriverGate driver_gate;

class DriverUse : public DriverGate::Pass {
 public:
  DriverUse() : Pass(driver_gate) {}

  /// Refuses if there is an obstacle.
  explicit DriverUse(std::string_view operation) : DriverUse() {
    if (const char* const reason = obstacle())
      fail(ErrorCode::unavailable, operation, "webgpu is unavailable: ", reason);
  }
};

}  // namespace normkit::webgpu
