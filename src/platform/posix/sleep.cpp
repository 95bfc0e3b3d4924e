#include "platform/sleep.hpp"

namespace normkit {

void sleep_while(std::atomic<int>& word, int value) { word.wait(value); }

void wake_one(std::atomic<int>& word) { word.notify_one(); }

}  // namespace normkit
