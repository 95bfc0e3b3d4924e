// Shares a call's tasks among threads: the host's if it lends them, otherwise normkit's own.
#pragma once

#include "core/portable.hpp"
#include "normkit/context.hpp"

namespace normkit::cpu {

class Workers {
 public:
  /// This thread alone.
  Workers() = default;

  /// As many threads as are worth waking for this many bytes of input.
  Workers(const Context& context, Index bytes);

  [[nodiscard]] int count() const { return count_; }

  /// Calls `body(task, worker)` for each task in [0, tasks), where `worker` is below `count()` and
  /// in use by one thread at a time. Each worker starts on the same stretch of tasks in every call,
  /// whose data its cache may still hold, and then helps the others.
  template <class Body>
  void for_each(Index tasks, const Body& body, bool backwards = false) const {
    if (count_ == 1 || tasks == 1) {
      for (Index i = 0; i < tasks; ++i) body(backwards ? tasks - 1 - i : i, 0);
      return;
    }
    share(tasks, backwards, &body, [](const void* erased, Index task, int worker) {
      (*static_cast<const Body*>(erased))(task, worker);
    });
  }

  using Invoke = void (*)(const void* body, Index task, int worker);

 private:
  void share(Index tasks, bool backwards, const void* body, Invoke invoke) const;

  int count_ = 1;
  const ParallelFor* host_ = nullptr;
};

}  // namespace normkit::cpu
