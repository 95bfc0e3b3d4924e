// Running out of host memory, or of threads.
#include <pthread.h>

#include <exception>
#include <limits>
#include <new>

#include "normkit/runtime.hpp"
#include "process/heap.hpp"
#include "process/process.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"
#include "support/repeatable_call.hpp"

namespace normkit::test {
namespace {

/// Makes each allocation of a call fail in turn, with the `failures - 1` after it. `expect` judges
/// an action that throws what the call did. Returns how many attempts threw.
Index fail_each_allocation(const RepeatableCall& call, Index failures,
                           const std::function<void(const std::function<void()>&)>& expect) {
  Index errors = 0;
  bool has_failed = true;
  for (Index successes = 0; has_failed; ++successes) {
    std::exception_ptr thrown;
    {
      const FailingHeap heap(successes, failures);
      try {
        call.run();
      } catch (...) {
        thrown = std::current_exception();
      }
      has_failed = FailingHeap::has_failed();
    }
    if (thrown) {
      ++errors;
      expect([&] { std::rethrow_exception(thrown); });
      call.run();
    }
    EXPECT_TRUE(call.gave_its_bits()) << "after allocation " << successes << " failed";
  }
  return errors;
}

void expect_error(const std::function<void()>& action) {
  EXPECT_TRUE(throws(action, ErrorCode::out_of_memory, {"out of host memory"}));
}

NORMKIT_SUITE(Exhaustion, first_of({DeviceKind::cpu}));

TEST_P(Exhaustion, AnyFailedAllocationIsAnErrorThatLeaksNothing) {
  set_num_threads(3);
  const auto calls = calls_with_scratch(backend());
  const auto fail_all = [&] {
    Index errors = 0;
    for (const RepeatableCall& call : calls) errors += fail_each_allocation(call, 1, expect_error);
    return errors;
  };
  EXPECT_GT(fail_all(), 0);
  const Index blocks = live_heap_blocks();
  fail_all();
  EXPECT_EQ(live_heap_blocks(), blocks);
}

TEST_P(Exhaustion, WithNoMemoryEvenForTheMessageItIsBadAlloc) {
  Index errors = 0;
  for (const RepeatableCall& call : calls_with_scratch(backend())) {
    errors += fail_each_allocation(call, std::numeric_limits<Index>::max(), [](const auto& action) {
      EXPECT_THROW(action(), std::bad_alloc);
    });
  }
  EXPECT_GT(errors, 0);
}

TEST_P(Exhaustion, ThePoolMayRunOutOfMemoryWhileItGrows) {
  const auto calls = calls_with_scratch(backend());
  for (Index successes = 0; successes < 8; ++successes) {
    // Each child starts without threads.
    EXPECT_TRUE(Child([&] {
                  set_num_threads(4);
                  try {
                    const FailingHeap heap(successes, 1);
                    calls.front().run();
                  } catch (const Error& error) {
                    EXPECT_EQ(error.code(), ErrorCode::out_of_memory);
                  }
                  EXPECT_TRUE(calls.front().gives_its_bits());
                  EXPECT_EQ(thread_count(), 4);
                }).succeeds());
  }
}

void set_default_stack_bytes(std::size_t bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  EXPECT_EQ(pthread_attr_setstacksize(&attributes, bytes), 0);
  EXPECT_EQ(pthread_setattr_default_np(&attributes), 0);
  pthread_attr_destroy(&attributes);
}

TEST_P(Exhaustion, CallsDoWithoutThreadsThatCannotStart) {
  const auto calls = calls_with_scratch(backend());
  const auto expect_threads = [&](Index count) {
    for (const RepeatableCall& call : calls) EXPECT_TRUE(call.gives_its_bits());
    EXPECT_EQ(thread_count(), count);
  };
  EXPECT_TRUE(Child([&] {
                set_num_threads(4);
                set_default_stack_bytes(std::size_t{1} << 60);
                expect_threads(1);
                set_default_stack_bytes(std::size_t{1} << 20);
                expect_threads(4);
              }).succeeds());
}

}  // namespace
}  // namespace normkit::test
