#include "process/heap.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace normkit::test {
namespace {

std::atomic<Index> live_blocks = 0;
std::atomic<Index> attempts = 0;
std::atomic<Index> first_failure = 0;
std::atomic<Index> failure_count = 0;

void* allocate(std::size_t bytes, std::size_t alignment) {
  const Index since_first_failure = attempts++ - first_failure;
  void* block = nullptr;
  if ((since_first_failure >= 0 && since_first_failure < failure_count) ||
      posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) {
    throw std::bad_alloc();
  }
  ++live_blocks;
  return block;
}

void release(void* block) {
  if (block != nullptr) --live_blocks;
  std::free(block);
}

}  // namespace

Index live_heap_blocks() { return live_blocks; }

FailingHeap::FailingHeap(Index successes, Index failures) {
  first_failure = attempts + successes;
  failure_count = failures;
}

FailingHeap::~FailingHeap() { failure_count = 0; }

bool FailingHeap::has_failed() { return attempts > first_failure; }

}  // namespace normkit::test

// The array and nothrow forms call these.
void* operator new(std::size_t bytes) { return normkit::test::allocate(bytes, 1); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return normkit::test::allocate(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* block) noexcept { normkit::test::release(block); }
void operator delete(void* block, std::size_t) noexcept { normkit::test::release(block); }
void operator delete(void* block, std::align_val_t) noexcept { normkit::test::release(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept {
  normkit::test::release(block);
}
