#pragma once

#include <cstdio>
#include <cstdlib>

namespace normkit::fuzz {

/// Aborts, which makes libFuzzer save the input.
inline void require(bool holds, const char* promise, const char* detail = "") {
  if (holds) return;
  (void)std::fprintf(stderr, "Broken promise: %s. %s\n", promise, detail);
  std::abort();
}

}  // namespace normkit::fuzz
