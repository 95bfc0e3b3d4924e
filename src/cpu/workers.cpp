#include "cpu/workers.hpp"

#include <algorithm>
#include <atomic>
#include <new>

#include "core/float_mode.hpp"
#include "cpu/kernels.hpp"
#include "normkit/runtime.hpp"
#include "platform/machine.hpp"
#include "platform/thread_pool.hpp"

namespace normkit::cpu {
namespace {

/// Less input than this takes no longer than handing it over does.
constexpr Index kBytesPerWorker = Index{48} << 10;

class TaskQueue {
 public:
  TaskQueue(Index tasks, int workers, bool backwards, const void* body, Workers::Invoke invoke)
      : count_(std::min(workers, kMaxShares)), backwards_(backwards), body_(body), invoke_(invoke) {
    for (int i = 0; i < count_; ++i) {
      new (&shares_[i]) Share{0, tasks * i / count_, tasks * (i + 1) / count_};
    }
  }

  void drain(int worker) {
    const DefaultFloatMode float_mode;
    for (int i = 0; i < count_; ++i) {
      Share& share = shares_[(worker + i) % count_];
      const Index size = share.end - share.begin;
      while (share.claimed.load(std::memory_order_relaxed) < size) {
        const Index turn = share.claimed.fetch_add(1, std::memory_order_relaxed);
        if (turn >= size) break;
        invoke_(body_, backwards_ ? share.end - 1 - turn : share.begin + turn, worker);
      }
    }
  }

 private:
  static constexpr int kMaxShares = 64;

  struct alignas(2 * kCacheLine) Share {
    std::atomic<Index> claimed;
    Index begin;
    Index end;
  };

  union {  // So that only those in use are constructed, and their cache lines touched.
    Share shares_[kMaxShares];
  };
  int count_;
  bool backwards_;
  const void* body_;
  Workers::Invoke invoke_;
};

}  // namespace

Workers Threads::for_bytes(Index bytes) {
  if (bytes < 2 * kBytesPerWorker) return {};
  const bool are_lent = host_.run != nullptr;
  if (limit_ == 0) limit_ = are_lent ? std::min(host_.threads, kMaxThreads) : get_num_threads();
  return {static_cast<int>(std::min<Index>(limit_, bytes / kBytesPerWorker)),
          are_lent ? &host_ : nullptr};
}

void Workers::share(Index tasks, bool backwards, const void* body, Invoke invoke) const {
  const auto workers = static_cast<int>(std::min<Index>(count_, tasks));
  TaskQueue queue(tasks, workers, backwards, body, invoke);
  const ParallelFor::Task drain = [](void* erased, int worker) {
    static_cast<TaskQueue*>(erased)->drain(worker);
  };
  if (host_ != nullptr) {
    host_->run(host_->user, workers, drain, &queue);
  } else {
    run_with_helpers(workers, drain, &queue);
  }
}

}  // namespace normkit::cpu
