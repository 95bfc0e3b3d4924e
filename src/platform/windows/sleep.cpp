// Not the atomic's own `wait`, which in MinGW's GCC 12 can miss its notification.
#include "platform/sleep.hpp"

#include <windows.h>

#ifdef _MSC_VER
#pragma comment(lib, "synchronization")
#endif

namespace normkit {

void sleep_while(std::atomic<int>& word, int value) {
  while (word == value) WaitOnAddress(&word, &value, sizeof value, INFINITE);
}

void wake_one(std::atomic<int>& word) { WakeByAddressSingle(&word); }

}  // namespace normkit
