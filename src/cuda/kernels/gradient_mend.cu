// Looks at the marks of each group, and does the few that underflow has spoiled again. A short
// group has one thread, and any other a block.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/team.cuh"
#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 256;
constexpr Index kMaxLoneLength = 4096;

template <class C>
__global__ void __launch_bounds__(kBlock) mend_short_groups(const __grid_constant__ Mend mend) {
  const Index group = (static_cast<Index>(blockIdx.x) * kBlock) + threadIdx.x;
  await_earlier_kernels();
  if (group < mend.problem.groups && mend.is_spoiled<C>(group)) mend.redo<C>(group, Alone());
}

template <class C>
__global__ void __launch_bounds__(kBlock) mend_long_groups(const __grid_constant__ Mend mend) {
  await_earlier_kernels();
  if (mend.is_spoiled<C>(blockIdx.x)) mend.redo<C>(blockIdx.x, Team(kBlock));
}

}  // namespace

void launch_step(const Mend& mend, const Queue& queue) {
  const bool is_wide = mend.problem.dtype() == DType::float64;
  if (mend.problem.length <= kMaxLoneLength) {
    return launch(is_wide ? mend_short_groups<double> : mend_short_groups<float>,
                  {ceil_div<Index>(mend.problem.groups, kBlock), kBlock}, queue, mend);
  }
  launch(is_wide ? mend_long_groups<double> : mend_long_groups<float>,
         {mend.problem.groups, kBlock}, queue, mend);
}

}  // namespace normkit::cuda
