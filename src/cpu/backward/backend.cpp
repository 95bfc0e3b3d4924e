#include <algorithm>

#include "backward/lrn_math.hpp"
#include "cpu/backward/schedules.hpp"
#include "cpu/scratch.hpp"
#include "cpu/workers.hpp"

namespace normkit {
namespace cpu {
namespace {

/// A scalar step takes about as long as this many bytes of x do in a vector kernel.
constexpr Index kBytesPerScalarStep = 16;

class BackwardBackend final : public backward::Backend {
 public:
  void run(const backward::Gradients& problem, const Job& job) const override {
    if (run_backward_rows(problem, job)) return;
    backward::run_in_stages(
        problem, job, sweep_piece_length, [&](Index bytes) { return Scratch(job, bytes); },
        [&](const auto& step) { run_step(step, *job.context); });
  }

  void run(const backward::LrnGradients& problem, const Job& job) const override {
    if (job.answer_scratch_query(0)) return;
    constexpr Index kPixelsPerTask = 64;
    const Workers workers(*job.context, problem.groups * problem.length * kBytesPerScalarStep);
    const Index chunks = ceil_div<Index>(problem.length, backward::kLrnChunk);
    with_float_type(problem.operands[backward::Role::x].dtype, [&]<class T>(T) {
      workers.for_each(ceil_div(problem.groups, kPixelsPerTask) * chunks, [&](Index task,
                                                                              int /*worker*/) {
        const Index first = task / chunks * kPixelsPerTask;
        for (Index pixel = first; pixel < std::min(first + kPixelsPerTask, problem.groups); ++pixel)
          backward::lrn_gradients<T>(problem, pixel, task % chunks * backward::kLrnChunk);
      });
    });
  }
};

constexpr BackwardBackend kBackwardBackend;

}  // namespace

void run_step(const backward::Finish& finish, const Context& context) {
  constexpr Index kPartsPerTask = 4096;
  const Index per_task = ceil_div(kPartsPerTask, finish.parts() + 1);
  const Workers workers(context, finish.groups * (finish.parts() + 1) * kBytesPerScalarStep);
  workers.for_each(ceil_div(finish.groups, per_task), [&](Index task, int /*worker*/) {
    for (Index own = task * per_task; own < std::min((task + 1) * per_task, finish.groups); ++own)
      finish.complete(own, finish.sum(own, 0, 1));
  });
}

void run_step(const backward::Mend& mend, const Context& context) {
  constexpr Index kGroupsPerTask = 4096;
  const Index groups = mend.problem.groups;
  const Workers workers(context, groups * kBytesPerScalarStep);
  with_float_type(mend.problem.dtype(), [&]<class T>(T) {
    workers.for_each(ceil_div(groups, kGroupsPerTask), [&](Index task, int /*worker*/) {
      const Index end = std::min((task + 1) * kGroupsPerTask, groups);
      for (Index group = task * kGroupsPerTask; group < end; ++group) {
        if (mend.is_spoiled<Compute<T>>(group)) mend.redo<Compute<T>>(group, Alone());
      }
    });
  });
}

}  // namespace cpu

const backward::Backend& backward::cpu_backend() { return cpu::kBackwardBackend; }

}  // namespace normkit
