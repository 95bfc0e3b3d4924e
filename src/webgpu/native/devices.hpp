// The open WebGPU devices, by index. Device 0 opens when it is first used, and again once it is
// lost.
#pragma once

#include "normkit/runtime.hpp"
#include "webgpu/native/connection.hpp"

namespace normkit::webgpu {

/// Refuses a device that is not open, or can't be opened.
std::shared_ptr<Connection> connection_of(std::string_view operation, Device device);

inline Session session_on(std::string_view operation, Device device) {
  return {operation, connection_of(operation, device)};
}

/// Null if the device is not open.
std::shared_ptr<Connection> find_connection(Device device) noexcept;

BackendInfo describe_devices();

/// Makes `exit` wait for the calls and the work in flight before it destroys the statics that the
/// driver has made so far.
void settle_at_exit();

}  // namespace normkit::webgpu
