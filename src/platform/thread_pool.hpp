// normkit's own threads.
#pragma once

#include "normkit/context.hpp"

namespace normkit {

/// Calls `task(argument, 0)` here, and offers the indices 1 to count − 1 to idle workers. An offer
/// not taken up by the time index 0 returns is withdrawn, so nobody waits for a thread that has not
/// started: index 0 must be able to do all the work alone.
void run_with_helpers(int count, ParallelFor::Task task, void* argument);

}  // namespace normkit
