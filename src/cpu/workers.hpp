// Shares a call's tasks among threads: the host's if it lends them, otherwise normkit's own.
#pragma once

#include <algorithm>

#include "core/portable.hpp"
#include "normkit/context.hpp"

namespace normkit::cpu {

class Workers {
 public:
  /// This thread alone.
  Workers() = default;

  Workers(int count, const ParallelFor* host) : count_(count), host_(host) {}

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] Workers at_most(Index count) const {
    return {static_cast<int>(std::min<Index>(count_, count)), host_};
  }

  /// Calls `body(task, worker)` for each task in [0, tasks), where `worker` is below `count()` and
  /// in use by one thread at a time. Each worker starts on the same share of tasks in every call,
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

  /// Calls `body(item)` for each item in [0, items), `per_task` of them to a task.
  template <class Body>
  void for_each_in_tasks(Index items, Index per_task, const Body& body) const {
    for_each(ceil_div(items, per_task), [&](Index task, int /*worker*/) {
      for (Index item = task * per_task; item < std::min((task + 1) * per_task, items); ++item)
        body(item);
    });
  }

  using Invoke = void (*)(const void* body, Index task, int worker);

 private:
  void share(Index tasks, bool backwards, const void* body, Invoke invoke) const;

  int count_ = 1;
  const ParallelFor* host_ = nullptr;
};

/// The threads that a call may use. Their number holds for all of it, whatever is set meanwhile.
class Threads {
 public:
  explicit Threads(const ParallelFor& host) : host_(host) {}

  /// As many as are worth waking for this many bytes of input.
  Workers for_bytes(Index bytes);

 private:
  const ParallelFor& host_;
  int limit_ = 0;  ///< Until it is needed.
};

}  // namespace normkit::cpu
