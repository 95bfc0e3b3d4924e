// This program's operator new, which counts its blocks and fails on request.
#pragma once

#include "support/indexing.hpp"

namespace normkit::test {

Index live_heap_blocks();

/// While it lives, `failures` allocations fail after the first `successes`, on whichever thread.
class FailingHeap {
 public:
  FailingHeap(Index successes, Index failures);
  FailingHeap(const FailingHeap&) = delete;
  FailingHeap& operator=(const FailingHeap&) = delete;
  ~FailingHeap();

  [[nodiscard]] static bool has_failed();
};

}  // namespace normkit::test
