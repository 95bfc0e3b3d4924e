// LRN's gradient, as core/lrn_gradients.hpp states it. A block takes some channels of some pixels,
// with the channels round them. Its threads keep x and dy in registers, and sum windows through
// shared memory: first of x², and then of the terms. A tile with extreme values is done again
// carefully.
#include "core/lrn_gradients.hpp"
#include "core/scalar_math.hpp"
#include "cuda/fused_launchers.hpp"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lrn_power.cuh"

namespace normkit::cuda {
namespace {

constexpr int kBlock = kLrnGradientBlock;

template <class T>
__device__ __noinline__ void redo_tile(const LrnGradients& problem, Index first_pixel, int pixels,
                                       Index first_channel, int channels) {
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < pixels * ceil_div(channels, kLrnChunk);
       i += kBlock)
    normkit::lrn_gradients<T>(problem, first_pixel + (i % pixels),
                              first_channel + (Index{i / pixels} * kLrnChunk));
}

/// For each of a thread's places, the sum of `taps` values that lie `step` apart from `first`
/// beyond it.
template <class C, std::size_t kCount>
NORMKIT_DEVICE void sum_windows(const C* first, int taps, int step, std::array<C, kCount>& sums) {
  // Values that repeat round the same way at each step, so only this many are added in a row.
  constexpr int kChain = 32;
  sums = {};
#pragma unroll 1
  for (int done = 0; done < taps; done += kChain) {
    std::array<C, kCount> chains{};
#pragma unroll 1
    for (int tap = done; tap < min(done + kChain, taps); ++tap, first += step) {
#pragma unroll
      for (std::size_t k = 0; k < kCount; ++k) chains[k] += first[k * kBlock];
    }
#pragma unroll
    for (std::size_t k = 0; k < kCount; ++k) sums[k] += chains[k];
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock, 2)
    lrn_gradients(const __grid_constant__ LrnGradientPlan plan,
                  const __grid_constant__ LrnConstants<Compute<T>> constants,
                  const __grid_constant__ LrnGradients problem) {
  using C = Compute<T>;
  constexpr int kCount = lrn_gradients_per_thread(sizeof(T));
  const Index outer = quick_divide(blockIdx.x, plan.cuts);
  const Index first_pixel = outer * plan.pixels;
  const Index first_channel = (blockIdx.x - (outer * plan.cuts)) * plan.channels;
  const auto pixels = static_cast<int>(min(problem.groups - first_pixel, Index{plan.pixels}));
  const auto channels = static_cast<int>(min(problem.length - first_channel, Index{plan.channels}));
  await_earlier_kernels();
  if (plan.is_careful) return redo_tile<T>(problem, first_pixel, pixels, first_channel, channels);

  const auto below = static_cast<int>(problem.below);
  const auto above = static_cast<int>(problem.above);
  const int halo = below + above;
  const int step = plan.pixels_are_adjacent ? plan.pixels : 1;
  // Windows at the buffer's ends reach beyond it, for results that nothing uses.
  auto* const starts = reinterpret_cast<std::array<T*, 3>*>(dynamic_shared_memory());
  C* const own = reinterpret_cast<C*>(starts + plan.pixels) + (halo * step) + threadIdx.x;
  const auto start_of = [&](int pixel) {
    const std::array<Index, 3> offsets = problem.kept().offsets(first_pixel + pixel);
    std::array<T*, 3> start;
#pragma unroll
    for (int role = 0; role < 3; ++role)
      start[role] = static_cast<T*>(problem.operands[role].data) + offsets[role] +
                    (first_channel * problem.reduced()[0].stride[role]);
    return start;
  };
  for (int pixel = static_cast<int>(threadIdx.x); pixel < pixels; pixel += kBlock)
    starts[pixel] = start_of(pixel);
  __syncthreads();

  // Calls `visit(k, address)` for each place whose channel is in [low, high), counted from the
  // tile's first.
  const auto for_each_within = [&](int role, int low, int high, const auto& visit) {
    low = static_cast<int>(max(Index{low}, -first_channel));
    high = static_cast<int>(min(Index{high}, problem.length - first_channel));
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const int place = static_cast<int>(threadIdx.x) + (k * kBlock);
      const int line = plan.inner.divide(place);
      const int within = place - (line * plan.inner.divisor);
      const int pixel = plan.pixels_are_adjacent ? within : line;
      const int channel = (plan.pixels_are_adjacent ? line : within) - halo;
      if (pixel < pixels && channel >= low && channel < high)
        visit(k, starts[pixel][role] + (channel * problem.reduced()[0].stride[role]));
    }
  };
  std::array<C, kCount> x{};
  std::array<C, kCount> direct{};
  unsigned centres = 0;
  for_each_within(LrnGradients::x, -halo, channels + halo,
                  [&](int k, const T* from) { x[k] = widen(*from); });
  for_each_within(LrnGradients::dy, -above, channels + below, [&](int k, const T* from) {
    direct[k] = widen(*from);
    centres |= 1U << k;
  });
#pragma unroll
  for (int k = 0; k < kCount; ++k) own[k * kBlock] = x[k] * x[k];
  __syncthreads();
  std::array<C, kCount> sums;
  sum_windows(own - (below * step), halo + 1, step, sums);
  __syncthreads();

  bool is_lost = false;
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    const bool is_centre = ((centres >> k) & 1U) != 0;
    sums[k] = is_centre ? fma(sums[k], constants.factor, constants.bias) : 1;
    is_lost |= is_centre && !is_in_range(sums[k], constants);
  }
  std::array<C, kCount> powers = sums;
  raise_all(powers, constants);
  const C slope = -2 * constants.exponent * constants.factor;
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    const bool is_zero = slope == 0 || direct[k] == 0 || x[k] == 0;
    const C share = x[k] * ScalarMath<C>::divide(slope, sums[k]);
    direct[k] *= powers[k];
    const C term = own[k * kBlock] = ((centres >> k) & 1U) != 0 ? direct[k] * share : 0;
    is_lost |= !is_zero &&
               !(fmin(fmin(fabs(direct[k]), fabs(share)), fabs(term)) >= Range<C>::kTinySquare);
  }
  __syncthreads();
  sum_windows(own - (above * step), halo + 1, step, sums);
  for_each_within(LrnGradients::dx, 0, channels, [&](int k, T* to) {
    const C dx = fma(-x[k], sums[k], direct[k]);
    is_lost |= !isfinite(dx);
    *to = narrow<T>(dx);
  });
  if (__syncthreads_or(is_lost) != 0) [[unlikely]]
    redo_tile<T>(problem, first_pixel, pixels, first_channel, channels);
}

}  // namespace

void launch_lrn_gradients(const LrnGradients& problem, const LrnGradientPlan& plan,
                          const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    const Index margin =
        2 * (problem.below + problem.above) * (plan.pixels_are_adjacent ? plan.pixels : 1);
    const Index bytes =
        (plan.pixels * Index{sizeof(std::array<T*, 3>)}) +
        (((kBlock * lrn_gradients_per_thread(sizeof(T))) + margin) * Index{sizeof(Compute<T>)});
    launch(lrn_gradients<T>,
           {ceil_div<Index>(problem.groups, plan.pixels) * plan.cuts, kBlock,
            plan.is_careful ? 0 : bytes},
           queue, plan, constants_for<Compute<T>>(problem), problem);
  });
}

}  // namespace normkit::cuda
