// A row may lie in memory as several runs, or have a weight for each: a channel of a batch, or a
// group of channels.
#pragma once

#include "cuda/kernels/elements.cuh"

namespace normkit::cuda {

/// Tells which run an element of a piece lies in, counting from the piece's first.
class Runs {
 public:
  /// For a row whose operands have no gaps.
  Runs() = default;

  NORMKIT_DEVICE Runs(const Problem& problem, const RowPlan& plan, Index first)
      : divisor_(plan.run_divisor) {
    if (first == 0 || problem.reduced_rank == 1) return;
    const Index run = problem.reduced()[0].size;
    const Index left_in_run = ((quick_divide(first, run) + 1) * run) - first;
    shift_ = static_cast<int>(max(plan.run - left_in_run, Index{0}));
  }

  [[nodiscard]] NORMKIT_DEVICE int of(int element) const {
    return divisor_.divide(element + shift_);
  }

 private:
  SmallDivisor divisor_;
  int shift_ = 0;
};

/// How much further an operand moves into its next run than to the next element within one.
NORMKIT_DEVICE Index gap_between_runs(const Problem& problem, int operand) {
  const auto axes = problem.reduced();
  return axes.rank == 1 ? 0 : axes[1].stride[operand] - (axes[0].size * axes[0].stride[operand]);
}

}  // namespace normkit::cuda
