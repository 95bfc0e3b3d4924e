// wgpu-native aborts the process when a submission or a wait fails, as on a lost device, and offers
// no callback before it does. By then it has released its locks, so it is safe to carry on.
#pragma once

#include <functional>

namespace normkit {

/// False if `call` aborted. SIGABRT is handled only while it runs, and passed on for other threads.
bool survives(const std::function<void()>& call);

}  // namespace normkit
