// When a driver may be used: its threads and locks don't survive fork(), nor its statics exit().
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace normkit {

/// How many forks lie between the process that loaded the library and this one.
inline std::atomic<int> fork_depth = 0;
inline const int kCountsForks = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

class DriverGate {
 public:
  /// A thread's stay in the driver, which begins before it takes any lock.
  class Pass {
   public:
    explicit Pass(DriverGate& gate) : gate_(gate), is_counted_(!gate.is_closed_) {
      if (is_counted_) ++gate_.inside_;
      if (gate_.depth_of_first_use_ == kUnused) gate_.depth_of_first_use_ = fork_depth.load();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (is_counted_) --gate_.inside_;
    }

    /// Why the driver must be left alone, or null. The thread that is exiting may go on.
    [[nodiscard]] const char* obstacle() const {
      if (gate_.was_inherited()) {
        return "this process was forked from one that had used it; start it afresh instead, as "
               "multiprocessing's 'spawn' does";
      }
      return gate_.is_closed_ && !is_exiting_thread ? "the process is exiting" : nullptr;
    }

   private:
    DriverGate& gate_;
    bool is_counted_;  ///< Or threads that retry after a refusal would hold up the exit.
  };

  [[nodiscard]] bool is_open() const { return !is_closed_ && !was_inherited(); }

  /// At exit: whether it was open, and those inside have left. The wait is bounded, since a signal
  /// handler may call `exit` on a thread that is inside itself.
  bool close() {
    if (!is_open()) return false;
    is_exiting_thread = true;
    is_closed_ = true;
    for (int patience = 10'000; inside_ > 0 && patience > 0; --patience)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return inside_ == 0;
  }

 private:
  static constexpr int kUnused = -1;

  [[nodiscard]] bool was_inherited() const {
    const int depth = depth_of_first_use_;
    return depth != kUnused && depth != fork_depth;
  }

  static inline thread_local bool is_exiting_thread = false;
  std::atomic<int> inside_ = 0;
  std::atomic<int> depth_of_first_use_ = kUnused;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace normkit
