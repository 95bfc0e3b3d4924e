// The pool beside other work: it takes nothing while idle, and costs little on a busy machine.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <iostream>
#include <thread>

#include "normkit/runtime.hpp"
#include "process/process.hpp"
#include "support/fixture.hpp"
#include "support/plain_call.hpp"
#include "support/repeatable_call.hpp"

namespace normkit::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

NORMKIT_SUITE(Idle, first_of({DeviceKind::cpu}));

TEST_P(Idle, WorkersUseNoProcessorTime) {
  const auto calls = calls_with_scratch(backend());
  // In a child, whose only other threads are the pool's.
  EXPECT_TRUE(Child([&] {
                set_num_threads(4);
                for (const RepeatableCall& call : calls) call.run();
                ASSERT_EQ(thread_count(), 4);
                const std::clock_t before = std::clock();
                std::this_thread::sleep_for(500ms);
                EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 200);
                EXPECT_TRUE(calls.front().gives_its_bits());
              }).succeeds());
}

std::deque<Child> busy_process_on_each_core() {
  cpu_set_t allowed;
  EXPECT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  std::deque<Child> processes;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed)) continue;
    processes.emplace_back([core] {
      cpu_set_t own;
      CPU_ZERO(&own);
      CPU_SET(core, &own);
      sched_setaffinity(0, sizeof own, &own);
      for (std::atomic<unsigned> turns = 0;;) ++turns;
    });
  }
  return processes;
}

/// The mean, since the cost of a worker that loses its core lies in a few calls. It spans many of
/// the scheduler's time slices.
double seconds_per_call(const RepeatableCall& call, int threads) {
  set_num_threads(threads);
  const Clock::time_point start = Clock::now();
  int calls = 0;
  for (; Clock::now() - start < 150ms; ++calls) call.run();
  return std::chrono::duration<double>(Clock::now() - start).count() / calls;
}

NORMKIT_SUITE(SlowLoad, first_of({DeviceKind::cpu}));

TEST_P(SlowLoad, ThreadsAtMostDoubleTheTimeOnABusyMachine) {
  constexpr int kRounds = 7;
  const int threads = std::max(get_num_threads(), 2);
  // From the least that is shared out to well past the cache. Long groups take three phases.
  const std::array<Scenario, 5> scenarios = {{{.shape = {32, 768}},
                                              {.shape = {256, 768}},
                                              {.shape = {4096, 1024}},
                                              {.shape = {1, 300'000}},
                                              {.shape = {70'000, 8}, .axes = {0}}}};
  Random random(1);
  for (const Scenario& scenario : scenarios) {
    const RepeatableCall call(plain_call(kLayerNorm, scenario, random), device());
    const auto load = busy_process_on_each_core();
    // Taking turns, and then the median, keeps other changes in the load out of the ratio.
    std::array<double, kRounds> ratios{};
    for (double& ratio : ratios)
      ratio = seconds_per_call(call, threads) / seconds_per_call(call, 1);
    std::ranges::sort(ratios);
    const std::string shape = normkit::to_string(scenario.shape);
    std::cout << shape << " on " << threads << " threads takes " << ratios[kRounds / 2]
              << " times as long as on one\n";
    EXPECT_LE(ratios[kRounds / 2], 2) << shape;
  }
}

}  // namespace
}  // namespace normkit::test
