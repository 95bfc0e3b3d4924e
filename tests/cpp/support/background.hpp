#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <utility>

namespace normkit::test {

/// Repeats an action on a thread of its own for as long as it lives.
class Background {
 public:
  explicit Background(std::function<void()> action)
      : thread_([this, action = std::move(action)] {
          while (!is_over_.load(std::memory_order_relaxed)) action();
        }) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() {
    is_over_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> is_over_ = false;
  std::thread thread_;
};

}  // namespace normkit::test
