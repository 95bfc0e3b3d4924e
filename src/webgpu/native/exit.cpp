#include "webgpu/native/exit.hpp"

#include "platform/driver_gate.hpp"

namespace normkit {

void close_drivers() { DriverGate::close_all(); }

}  // namespace normkit
