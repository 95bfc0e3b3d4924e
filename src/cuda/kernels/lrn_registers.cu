// LRN with the window in registers, for windows that reach at most kMaxRegisterReach each way.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lrn_power.cuh"

namespace normkit::cuda {
namespace {

/// kCount consecutive channels of a pixel, with kReach more on each side; zeros beyond the ends.
template <class C, int kCount, int kReach>
using Segment = std::array<C, kCount + (2 * kReach)>;

template <class C, int kReach>
__device__ __noinline__ C lrn_rare(const LrnProblem& problem, const Segment<C, 1, kReach> window) {
  const StridedTaps<C> taps = {window.data() + kReach - problem.below, 1};
  return static_cast<C>(lrn_carefully(window[kReach], problem.taps(), taps, problem.formula));
}

template <int kCount, int kReach, class C>
NORMKIT_DEVICE std::array<C, kCount> lrn_of(const LrnProblem& problem,
                                            const Segment<C, kCount, kReach>& x) {
  const LrnConstants<C>& constants = problem.constants<C>();
  const auto below = static_cast<int>(problem.below);
  const auto above = static_cast<int>(problem.above);
  std::array<C, kCount> s{};
#pragma unroll
  for (int tap = -kReach; tap <= kReach; ++tap) {
    if (tap < 0 ? -tap > below : tap > above) continue;
#pragma unroll
    for (int i = 0; i < kCount; ++i) s[i] = fma(x[i + kReach + tap], x[i + kReach + tap], s[i]);
  }
  bool all_plain = true;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    s[i] = fma(s[i], constants.factor, constants.bias);
    all_plain &= is_in_range(s[i], constants);
  }
  std::array<C, kCount> y = s;
  raise_all(y, constants);
#pragma unroll
  for (int i = 0; i < kCount; ++i) y[i] *= x[i + kReach];
  if (all_plain) [[likely]]
    return y;

#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (is_in_range(s[i], constants)) continue;
    Segment<C, 1, kReach> window;
#pragma unroll
    for (int tap = 0; tap <= 2 * kReach; ++tap) window[tap] = x[i + tap];
    // A blank region with no bias is common enough to skip the call.
    y[i] =
        x[i + kReach] == 0 && !isnan(s[i]) ? x[i + kReach] : lrn_rare<C, kReach>(problem, window);
  }
  return y;
}

/// A thread takes kWidth pixels through its block's channels, loading ahead of the arithmetic.
template <class T, int kWidth, int kReach>
__global__ void __launch_bounds__(kMaxSlidingBlock)
    lrn_sliding(const Index channels_per_block, const unsigned blocks_per_cut,
                const __grid_constant__ LrnProblem problem) {
  using C = Compute<T>;
  using Unit = Pack<T, kWidth>;
  constexpr int kAtOnce = kWidth == 1 ? (sizeof(T) == 8 ? 8 : 16) : 4;
  const Index pixel =
      ((static_cast<Index>(blockIdx.x % blocks_per_cut) * blockDim.x) + threadIdx.x) * kWidth;
  const Index first = blockIdx.x / blocks_per_cut * channels_per_block;
  await_earlier_kernels();
  if (pixel >= problem.groups) return;

  const Index x_stride = problem.reduced()[0].stride[kX];
  const Index y_stride = problem.reduced()[0].stride[kY];
  const T* x = group_start<const T>(problem, kX, pixel) + ((first - kReach) * x_stride);
  T* y = group_start<T>(problem, kY, pixel) + (first * y_stride);
  Index unwritten = min(channels_per_block, problem.length - first);
  Index unread = min(unwritten + kReach, problem.length - first) + kReach;
  const auto load_next = [&](auto& units, int missing) {
    const int count = static_cast<int>(min(unread, static_cast<Index>(units.size())));
#pragma unroll
    for (int k = 0; k < static_cast<int>(units.size()); ++k) {
      units[k] = k >= missing && k < count ? Unit::load(x) : Unit{};
      x += x_stride;
    }
    unread -= count;
  };

  std::array<Unit, 2 * kReach> lead;
  std::array<Unit, kAtOnce> ahead;
  load_next(lead, first == 0 ? kReach : 0);
  load_next(ahead, 0);
  std::array<Segment<C, kAtOnce, kReach>, kWidth> segmentes;
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
#pragma unroll
    for (int k = 0; k < 2 * kReach; ++k) segmentes[j][kAtOnce + k] = lead[k][j];
  }
#pragma unroll 1
  for (; unwritten > 0; unwritten -= kAtOnce) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
#pragma unroll
      for (int k = 0; k < 2 * kReach; ++k) segmentes[j][k] = segmentes[j][kAtOnce + k];
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) segmentes[j][(2 * kReach) + k] = ahead[k][j];
    }
    load_next(ahead, 0);
    std::array<typename Unit::Values, kAtOnce> results;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const std::array<C, kAtOnce> of_pixel = lrn_of<kAtOnce, kReach>(problem, segmentes[j]);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) results[k][j] = of_pixel[k];
    }
    const int count = static_cast<int>(min(unwritten, static_cast<Index>(kAtOnce)));
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (k < count) Unit::of(results[k].data()).store(y);
      y += y_stride;
    }
  }
}

template <class T>
constexpr int kNeighbourWidth = std::max(kPackWidth<T>, kMaxRegisterReach);

/// A thread takes one pack of channels, and the ends of the packs beside it. In place, a block
/// holds whole pixels.
template <class T>
__global__ void __launch_bounds__(kMaxLrnBlock)
    lrn_neighbours(const __grid_constant__ LrnProblem problem) {
  using C = Compute<T>;
  constexpr int kWidth = kNeighbourWidth<T>;
  constexpr int kReach = kMaxRegisterReach;
  using Edge = Pack<T, kReach>;
  const Index packs = problem.length / kWidth;
  const Index pack = (static_cast<Index>(blockIdx.x) * blockDim.x) + threadIdx.x;
  const Index pixel = quick_divide(pack, packs);
  const Index channel = (pack - (pixel * packs)) * kWidth;
  const bool exists = pixel < problem.groups;

  await_earlier_kernels();
  Segment<C, kWidth, kReach> segment{};
  if (exists) {
    const T* const x = group_start<const T>(problem, kX, pixel) + channel;
    const auto own = Pack<T, kWidth>::load(x);
    const Edge before = channel > 0 ? Edge::load(x - kReach) : Edge{};
    const Edge after = channel + kWidth < problem.length ? Edge::load(x + kWidth) : Edge{};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) segment[kReach + i] = own[i];
#pragma unroll
    for (int i = 0; i < kReach; ++i) {
      segment[i] = before[i];
      segment[kReach + kWidth + i] = after[i];
    }
  }
  if (problem.operands[kX].data == problem.operands[kY].data) __syncthreads();
  if (!exists) return;
  Pack<T, kWidth>::of(lrn_of<kWidth, kReach>(problem, segment).data())
      .store(group_start<T>(problem, kY, pixel) + channel);
}

template <class T, int kWidth>
void launch_sliding(const LrnProblem& problem, const LrnPlan& plan, const Queue& queue) {
  const Index blocks_per_cut = plan.blocks_per_cut;
  const bool is_narrow = std::max(problem.below, problem.above) <= kMaxRegisterReach / 2;
  launch(is_narrow ? lrn_sliding<T, kWidth, kMaxRegisterReach / 2>
                   : lrn_sliding<T, kWidth, kMaxRegisterReach>,
         {blocks_per_cut * ceil_div(problem.length, plan.channels_per_block), plan.block}, queue,
         plan.channels_per_block, static_cast<unsigned>(blocks_per_cut), problem);
}

}  // namespace

void launch_lrn_in_registers(const LrnProblem& problem, const LrnPlan& plan, const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    if (plan.kernel == LrnPlan::Kernel::neighbours) {
      const Index packs = problem.groups * (problem.length / kNeighbourWidth<T>);
      launch(lrn_neighbours<T>, {ceil_div<Index>(packs, plan.block), plan.block}, queue, problem);
    } else if (plan.is_packed) {
      launch_sliding<T, side_by_side(sizeof(T))>(problem, plan, queue);
    } else {
      launch_sliding<T, 1>(problem, plan, queue);
    }
  });
}

}  // namespace normkit::cuda
