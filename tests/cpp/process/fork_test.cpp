// The child of a fork has one thread, and whatever locks the others held.
#include <chrono>

#include "normkit/memory.hpp"
#include "normkit/runtime.hpp"
#include "process/process.hpp"
#include "support/background.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"
#include "support/repeatable_call.hpp"

namespace normkit::test {
namespace {

constexpr int kThreads = 3;

void expect_threaded_bits(const RepeatableCall& call) {
  EXPECT_TRUE(call.gives_its_bits());
  EXPECT_EQ(thread_count(), kThreads);
}

NORMKIT_SUITE(Fork, first_of({DeviceKind::cpu}));

TEST_P(Fork, ChildAndGrandchildStartTheirOwnThreads) {
  set_num_threads(kThreads);
  for (const RepeatableCall& call : calls_with_scratch(backend())) {
    EXPECT_TRUE(Child([&] {
                  expect_threaded_bits(call);
                  EXPECT_TRUE(Child([&] { expect_threaded_bits(call); }).succeeds());
                }).succeeds());
    EXPECT_TRUE(call.gives_its_bits());
  }
}

TEST_P(Fork, OtherThreadsMayBeInsideCalls) {
  set_num_threads(kThreads);
  const auto calls = calls_with_scratch(backend());
  const auto allocate = [] { (void)Buffer(1'000'000); };
  const Background calling([&] { calls[1].run(); });
  const Background allocating(allocate);
  for (int i = 0; i < 10; ++i) {
    ASSERT_TRUE(Child([&] {
                  allocate();
                  expect_threaded_bits(calls[0]);
                }).succeeds());
  }
}

TEST_P(Fork, AnotherThreadMayBeStartingThePool) {
  const auto calls = calls_with_scratch(backend());
  for (int delay = 0; delay < 500; delay += 50) {
    // The first child has no pool yet, and forks the second while it gets one.
    ASSERT_TRUE(Child([&] {
                  set_num_threads(64);
                  const Background calling([&] { calls[2].run(); });
                  std::this_thread::sleep_for(std::chrono::microseconds(delay));
                  EXPECT_TRUE(Child([&] {
                                set_num_threads(kThreads);
                                expect_threaded_bits(calls[0]);
                              }).succeeds());
                }).succeeds());
  }
}

NORMKIT_SUITE(ForkWithDevice, first_of({DeviceKind::cuda, DeviceKind::webgpu}));

TEST_P(ForkWithDevice, ChildIsRefusedWhateverLocksWereHeld) {
  const auto calls = calls_with_scratch(backend());
  // A query takes the locks of a call, over and over.
  const Background calling([&] { (void)calls[1].required_scratch_bytes(); });
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(Child([&] {
                  EXPECT_TRUE(throws([&] { calls[0].run(); }, ErrorCode::unavailable, {"forked"}));
                }).succeeds());
  }
  EXPECT_TRUE(calls[0].gives_its_bits());
}

}  // namespace
}  // namespace normkit::test
