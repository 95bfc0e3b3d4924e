// Sleeping on a word of memory.
#pragma once

#include <atomic>

namespace normkit {

void sleep_while(std::atomic<int>& word, int value);
/// After a change to `word`.
void wake_one(std::atomic<int>& word);

}  // namespace normkit
