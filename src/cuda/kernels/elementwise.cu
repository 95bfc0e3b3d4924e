// Elementwise sums and conversions.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/prologue.cuh"
#include "cuda/schedules.hpp"

namespace normkit::cuda {
namespace {

using enum ElementwiseProblem::Role;

constexpr int kBlock = 256;

/// T is the type of the output. The first `packed` elements are plain sums of whole packs.
template <class T>
__global__ void __launch_bounds__(kBlock)
    elementwise(const Index packed, const bool is_plain_sum,
                const __grid_constant__ ElementwiseProblem problem) {
  constexpr int kWidth = kPackWidth<T>;
  using Unit = Pack<T, kWidth>;
  const Index first = static_cast<Index>(blockIdx.x) * kBlock * kWidth;
  await_earlier_kernels();
  if (first + (kBlock * kWidth) <= packed) {
    const auto at = [&](int operand) {
      return group_start<T>(problem, operand, first + (threadIdx.x * kWidth));
    };
    prologue(Unit::load(at(kA)), Unit::load(at(kB))).store(at(kOut));
    return;
  }
  const Index end = min(first + (kBlock * kWidth), problem.groups);
#pragma unroll 1
  for (Index i = first + threadIdx.x; i < end; i += kBlock) {
    const auto term = [&](int operand) { return *group_start<T>(problem, operand, i); };
    // Through float64 a NaN would keep other bits than in a fused add.
    *group_start<T>(problem, kOut, i) =
        is_plain_sum ? prologue(term(kA), term(kB))
                     : narrow<T>(static_cast<Compute<T>>(problem.value(
                           problem.kept().offset(kA, i), problem.kept().offset(kB, i))));
  }
}

bool is_plain_sum(const ElementwiseProblem& problem) {
  const auto is_plain = [&](int term) {
    return problem.has(term) && problem.operands[term].dtype == problem.operands[kOut].dtype &&
           problem.factors[term - kA] == 1;
  };
  return is_plain(kA) && is_plain(kB);
}

Index count_packed(ElementwiseProblem problem, Index width) {
  if (!is_plain_sum(problem)) return 0;
  if (problem.kept_rank == 1)
    problem.groups = problem.axes[0].size = problem.groups / width * width;
  for (const int operand : {kOut, kA, kB}) {
    if (!lies_in_packs(problem, operand, problem.kept(), width)) return 0;
  }
  return problem.groups;
}

}  // namespace

void launch_step(const ElementwiseProblem& problem, const Queue& queue) {
  with_float_type(problem.operands[kOut].dtype, [&]<class T>(T) {
    launch(elementwise<T>, {ceil_div<Index>(problem.groups, kBlock * kPackWidth<T>), kBlock}, queue,
           count_packed(problem, kPackWidth<T>), is_plain_sum(problem), problem);
  });
}

}  // namespace normkit::cuda
