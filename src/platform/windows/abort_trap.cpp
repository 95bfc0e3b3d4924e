#include "platform/abort_trap.hpp"

namespace normkit {

// Rust aborts with __fastfail here, which ends the process without calling any handler.
bool survives(const std::function<void()>& call) {
  call();
  return true;
}

}  // namespace normkit
