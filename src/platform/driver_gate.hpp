// When a driver may be used: its threads and locks don't survive fork(), nor its statics exit().
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "platform/process.hpp"

#ifdef __GLIBC__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace normkit {

/// Each driver has its own. They all close together.
class DriverGate {
 public:
  /// A thread's stay in the driver, which begins before it takes any lock or loads the driver.
  class Pass {
   public:
    explicit Pass(DriverGate& gate) : gate_(gate), is_counted_(!are_closed) {
      if (is_counted_) ++inside;
      if (gate_.depth_of_first_use_ == kUnused) gate_.depth_of_first_use_ = fork_depth.load();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (is_counted_) --inside;
    }

    /// Why the driver must be left alone, or null. The thread that is exiting may go on.
    [[nodiscard]] const char* obstacle() const {
      if (gate_.was_inherited()) {
        return "this process was forked from one that had used it; start it afresh instead, as "
               "multiprocessing's 'spawn' does";
      }
      return are_closed && !is_exiting_thread ? "the process is exiting" : nullptr;
    }

   private:
    DriverGate& gate_;
    bool is_counted_;  ///< Or threads that retry after a refusal would hold up the exit.
  };

  [[nodiscard]] bool is_open() const { return !are_closed && !was_inherited(); }

  /// At exit: turns other threads away, and waits for those inside. The wait is bounded, since a
  /// signal handler may call `exit` on a thread that is inside itself.
  static void close_all() noexcept {
    is_exiting_thread = true;
    if (are_closed.exchange(true)) return;
    for (int patience = 10'000; inside > 0 && patience > 0; --patience)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  /// The same. True only once, and only if this thread may now finish the driver's queued work.
  bool close() {
    close_all();
    return !was_inherited() && !has_been_closed_.exchange(true) && inside == 0;
  }

  /// Those inside are threads that the child doesn't have.
  static void note_fork() {
    ++fork_depth;
    inside = 0;
  }

 private:
  static constexpr int kUnused = -1;

  [[nodiscard]] bool was_inherited() const {
    const int depth = depth_of_first_use_;
    return depth != kUnused && depth != fork_depth;
  }

  /// How many forks lie between the process that loaded the library and this one.
  static inline std::atomic<int> fork_depth = 0;
  static inline std::atomic<int> inside = 0;
  static inline std::atomic<bool> are_closed = false;
  static inline thread_local bool is_exiting_thread = false;
  std::atomic<int> depth_of_first_use_ = kUnused;
  std::atomic<bool> has_been_closed_ = false;
};

inline const bool kCountsForks = call_in_forked_child(DriverGate::note_fork);

#ifdef __GLIBC__
/// No handler from `atexit` comes before the statics that a driver has made since, as one does
/// while it is loaded. But `exit` first destroys its thread's own objects, and in glibc nothing
/// else destroys the main thread's.
inline const bool kWatchesMainThread = []() noexcept {
  if (syscall(SYS_gettid) != getpid()) return false;
  struct Watch {
    ~Watch() { DriverGate::close_all(); }
  };
  static thread_local const Watch watch;
  return true;
}();
#endif

}  // namespace normkit
