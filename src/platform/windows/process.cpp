#include "platform/process.hpp"

namespace normkit {

// Windows has no fork.
bool call_in_forked_child(void (* /*handler*/)()) noexcept { return false; }

// Windows ends every other thread before any DLL's handlers run. So no call can meet a driver that
// is being destroyed, and a handler that waited for a call or a driver would wait in vain.
void call_at_exit(void (* /*handler*/)()) {}

}  // namespace normkit
