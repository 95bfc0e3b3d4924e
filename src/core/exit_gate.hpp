// Keeps other threads out of a driver that `exit` is about to tear down.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace normkit {

class ExitGate {
 public:
  /// A thread's stay in the driver. The thread that is exiting is always admitted.
  class Pass {
   public:
    explicit Pass(ExitGate& gate) : gate_(gate) { ++gate_.inside_; }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { --gate_.inside_; }

    [[nodiscard]] bool is_admitted() const { return !gate_.is_closed() || is_exiting_thread; }

   private:
    ExitGate& gate_;
  };

  static constexpr const char* kRefusal = "the process is exiting";

  [[nodiscard]] bool is_closed() const { return is_closed_; }

  /// Whether those inside have left. The wait is bounded, since a signal handler may call `exit` on
  /// a thread that is inside itself.
  bool close() {
    is_exiting_thread = true;
    is_closed_ = true;
    for (; inside_ > 0 && patience_ > 0; --patience_)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return inside_ == 0;
  }

 private:
  static inline thread_local bool is_exiting_thread = false;
  std::atomic<int> inside_ = 0;
  std::atomic<bool> is_closed_ = false;
  int patience_ = 10'000;
};

}  // namespace normkit
