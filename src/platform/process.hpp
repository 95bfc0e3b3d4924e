// The beginning and the end of a process.
#pragma once

namespace normkit {

/// Returns whether `handler` will be called, so that a static's initializer can register it.
bool call_in_forked_child(void (*handler)()) noexcept;

/// For a handler that must come before a driver's own, while the driver's threads still run.
void call_at_exit(void (*handler)());

}  // namespace normkit
