// Calls give back the host memory that they take.
#include "normkit/runtime.hpp"
#include "process/heap.hpp"
#include "process/process.hpp"
#include "process/small_calls.hpp"
#include "support/fixture.hpp"

namespace normkit::test {
namespace {

constexpr Index kMillion = 1'000'000;
/// The first calls fill pools and caches.
constexpr Index kWarmUp = 20'000;

NORMKIT_SUITE(Leaks, first_of({DeviceKind::cpu}));

TEST_P(Leaks, NoneInAMillionCalls) {
  const SmallCalls calls(backend());
  calls.make(kWarmUp);
  const Index blocks = live_heap_blocks();
  const Index resident = resident_bytes();
  calls.make(kMillion);
  EXPECT_EQ(live_heap_blocks(), blocks);
  EXPECT_LT(resident_bytes() - resident, kMillion);
}

TEST_P(Leaks, ThreadedCallsKeepNeitherMemoryNorNewThreads) {
  set_num_threads(4);
  const auto calls = calls_with_scratch(backend());
  const Index threads = thread_count();
  const Index blocks = live_heap_blocks();
  for (int i = 0; i < 100; ++i) {
    for (const RepeatableCall& call : calls) call.run();
  }
  EXPECT_EQ(live_heap_blocks(), blocks);
  EXPECT_EQ(thread_count(), threads);
}

NORMKIT_SUITE(SlowLeaks, first_of({DeviceKind::cuda, DeviceKind::webgpu}));

// A software adapter's buffers are host memory too. Drivers keep a varying amount for themselves,
// but the smallest block from each call would be four times the limit.
TEST_P(SlowLeaks, NoHostMemoryInAMillionCalls) {
  const SmallCalls calls(backend());
  calls.make(kWarmUp);
  const Index resident = resident_bytes();
  calls.make(kMillion);
  EXPECT_LT(resident_bytes() - resident, 8 * kMillion);
}

}  // namespace
}  // namespace normkit::test
