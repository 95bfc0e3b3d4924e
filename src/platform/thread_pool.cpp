#include "platform/thread_pool.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/intrinsics.hpp"
#include "cpu/kernels.hpp"
#include "platform/loader.hpp"
#include "platform/machine.hpp"
#include "platform/process.hpp"
#include "platform/sleep.hpp"

namespace normkit {
namespace {

/// Long enough to bridge back-to-back calls, and short beside a scheduler's time slice.
constexpr auto kSpinTime = std::chrono::microseconds(50);

void pause() {
#if defined(NORMKIT_MSVC)
  _mm_pause();
#elif defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(const Condition& condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int i = 0; i < 16; ++i) {
      if (condition()) return true;
      pause();
    }
  }
  return false;
}

/// One thread and its mailbox. Callers compete for workers, so concurrent calls share the pool.
class alignas(2 * cpu::kCacheLine) Worker {
 public:
  // These belong to the caller that has hired this worker.
  Worker* next_hired = nullptr;
  int number = 0;

  bool hire() { return !is_hired_.exchange(true, std::memory_order_acquire); }

  /// Only stores, so that the offers to all workers travel at once. A fence and `wake` must follow.
  void offer(ParallelFor::Task task, void* argument) {
    task_ = task;
    argument_ = argument;
    index_ = number;
    state_.store(kOffered, std::memory_order_release);
  }

  void wake() { worker_bell_.ring(); }

  void prefetch_state() const { prefetch_line(&state_); }

  void dismiss() {
    State state = state_;
    if (state == kOffered && state_.compare_exchange_strong(state, kIdle)) state = kIdle;
    if (state != kIdle) caller_bell_.wait_until([&] { return state_ == kIdle; });
    is_hired_.store(false, std::memory_order_release);
  }

  [[noreturn]] void work() {
    for (;;) {
      // A withdrawn offer wakes the worker too: it then spins, ready for the next call.
      worker_bell_.wait_for_ring_or([&] { return state_ == kOffered; });
      State expected = kOffered;
      if (!state_.compare_exchange_strong(expected, kRunning)) continue;
      task_(argument_, index_);
      state_ = kIdle;
      caller_bell_.ring();
    }
  }

 private:
  enum State : std::uint8_t { kIdle, kOffered, kRunning };

  /// Lets one thread sleep, and costs the other a system call only if it does.
  class Bell {
   public:
    void ring() {
      if (sleeping_ != 0 && sleeping_.exchange(0) != 0) wake_one(sleeping_);
    }

    template <class Condition>
    void wait_for_ring_or(const Condition& condition) {
      if (spin_until(condition)) return;
      sleeping_ = 1;
      if (!condition()) sleep_while(sleeping_, 1);
      sleeping_ = 0;
    }

    template <class Condition>
    void wait_until(const Condition& condition) {
      while (!condition()) wait_for_ring_or(condition);
    }

   private:
    std::atomic<int> sleeping_ = 0;
  };

  // Of these three cache lines, only the last moves between cores in back-to-back calls.
  std::atomic<bool> is_hired_ = false;
  alignas(2 * cpu::kCacheLine) Bell worker_bell_;
  Bell caller_bell_;
  alignas(2 * cpu::kCacheLine) std::atomic<State> state_ = kIdle;
  ParallelFor::Task task_ = nullptr;
  void* argument_ = nullptr;
  int index_ = 0;
};

/// Never destroyed: other threads may still be calling while the process exits.
class Pool {
 public:
  static Pool& instance() {
    Pool* pool = current_;
    if (pool != nullptr) return *pool;
    // The workers outlive `dlclose`, and so must their code, whichever library it is linked into.
    static std::atomic<bool> is_pinned = false;
    if (!is_pinned.exchange(true)) keep_loaded(&is_pinned);
    auto fresh = std::make_unique<Pool>();
    return current_.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  static void forget() { current_ = nullptr; }

  /// How many workers there are, after trying to have `wanted`.
  int grow_to(int wanted) {
    if (size_ >= wanted) return wanted;
    const std::scoped_lock lock(growing_);
    try {
      for (; size_ < wanted; ++size_) {
        auto worker = std::make_unique<Worker>();
        std::thread(&Worker::work, worker.get()).detach();
        workers_[size_] = worker.release();
      }
    } catch (const std::exception&) {
      // The thread count is a limit, and fewer threads give the same bits.
      return size_;
    }
    return wanted;
  }

  Worker& operator[](int i) { return *workers_[i]; }

 private:
  static inline std::atomic<Pool*> current_ = nullptr;
  std::mutex growing_;
  std::atomic<int> size_ = 0;
  std::array<Worker*, kMaxThreads> workers_{};
};

// The child of a fork has none of the threads, so it starts afresh. Registering on first use would
// race with a fork on another thread.
[[maybe_unused]] const bool kWatchesForForks = call_in_forked_child(Pool::forget);

}  // namespace

void run_with_helpers(int count, ParallelFor::Task task, void* argument) {
  Pool& pool = Pool::instance();
  const int available = pool.grow_to(count - 1);
  Worker* hired = nullptr;
  for (int i = 0; i < available; ++i) {
    if (!pool[i].hire()) continue;
    pool[i].number = i + 1;
    pool[i].next_hired = hired;
    hired = &pool[i];
  }
  const auto for_each_hired = [&](const auto& visit) {
    for (Worker* worker = hired; worker != nullptr;)
      visit(*std::exchange(worker, worker->next_hired));
  };
  for_each_hired([&](Worker& worker) { worker.offer(task, argument); });
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for_each_hired([](Worker& worker) { worker.wake(); });
  task(argument, 0);
  for_each_hired([](Worker& worker) { worker.prefetch_state(); });
  for_each_hired([](Worker& worker) { worker.dismiss(); });
}

}  // namespace normkit
