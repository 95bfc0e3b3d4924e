#include "platform/process.hpp"

#include <pthread.h>

#include <cstdlib>

namespace normkit {

bool call_in_forked_child(void (*handler)()) noexcept {
  return pthread_atfork(nullptr, nullptr, handler) == 0;
}

void call_at_exit(void (*handler)()) { (void)std::atexit(handler); }

}  // namespace normkit
