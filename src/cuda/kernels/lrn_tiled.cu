// LRN for any layout and any window: each result sums its window from memory.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lrn_power.cuh"

namespace normkit::cuda {
namespace {

constexpr int kChain = 16;

template <class T>
struct Taps {
  const T* first;
  Index stride;

  NORMKIT_HD Compute<T> operator()(Index i) const { return widen(first[i * stride]); }
};

/// The result for `x`, whose window is `taps` elements that lie `stride` apart.
template <class C, class T, class Count>
NORMKIT_DEVICE C lrn_of_window(const LrnProblem& problem, C x, const T* window, Count stride,
                               Count taps) {
  const LrnConstants<C>& constants = problem.constants<C>();
  const auto chain = [&](const T* tap, Count count) {
    C sum = 0;
#pragma unroll
    for (int i = 0; i < kChain; ++i, tap += stride) {
      const C value = i < count ? widen(*tap) : 0;
      sum = fma(value, value, sum);
      if (i % 4 == 3 && i + 1 >= count) break;
    }
    return sum;
  };
  CompensatedSum<C> squares = {chain(window, taps)};
#pragma unroll 1
  for (Count first = kChain; first < taps; first += kChain)
    squares.add(chain(window + (first * stride), taps - first));
  std::array<C, 1> s = {fma(squares.total, constants.factor, constants.bias)};
  if (is_in_range(s[0], constants)) [[likely]] {
    raise_all(s, constants);
    return x * s[0];
  }
  // A blank region with no bias is common enough to skip the call.
  if (x == 0 && !isnan(s[0])) return x;
  return static_cast<C>(lrn_carefully(x, taps, Taps<T>{window, stride}, problem.formula));
}

/// A block walks along the channels of its pixels a chunk at a time, and carries over the channels
/// below the chunk, which an in-place call has by then overwritten. Shared memory holds them
/// widened, with zeros beyond the ends. Threads lie across the pixels if `kPixelsAreCloser`, and
/// otherwise `plan.lanes` of them along the channels of each.
template <class T, bool kPixelsAreCloser>
__global__ void __launch_bounds__(256)
    lrn_tiled(const LrnPlan plan, const __grid_constant__ LrnProblem problem) {
  using C = Compute<T>;
  constexpr int kAtOnce = 8;
  const auto blocks_per_cut = static_cast<unsigned>(plan.blocks_per_cut);
  const Index first = blockIdx.x / blocks_per_cut * plan.channels_per_block;
  const Index end = min(first + plan.channels_per_block, problem.length);
  const auto below = static_cast<int>(problem.below);
  const auto taps = static_cast<int>(problem.taps());
  const int slots = plan.chunk + taps - 1;
  const int thread = static_cast<int>(threadIdx.x);
  const int own_pixel =
      kPixelsAreCloser ? thread & (plan.pixels_per_block - 1) : thread >> log2_of(plan.lanes);
  const int lane =
      kPixelsAreCloser ? thread >> log2_of(plan.pixels_per_block) : thread & (plan.lanes - 1);
  const int stride = kPixelsAreCloser ? plan.pixels_per_block : 1;
  C* const staged = reinterpret_cast<C*>(dynamic_shared_memory()) +
                    (kPixelsAreCloser ? own_pixel : own_pixel * slots);
  const Index pixel =
      (static_cast<Index>(blockIdx.x % blocks_per_cut) * plan.pixels_per_block) + own_pixel;
  const bool exists = pixel < problem.groups;
  const Index x_stride = problem.reduced()[0].stride[kX];
  const Index y_stride = problem.reduced()[0].stride[kY];
  const T* const x = group_start<const T>(problem, kX, exists ? pixel : 0);
  T* const y = group_start<T>(problem, kY, exists ? pixel : 0);

  await_earlier_kernels();
#pragma unroll 1
  for (Index start = first; start < end; start += plan.chunk) {
    if (start > first) {
      __syncthreads();
      for (int slot = lane; slot < below; slot += plan.lanes)
        staged[slot * stride] = staged[(slot + plan.chunk) * stride];
      __syncthreads();
    }
    const int first_filled = below - static_cast<int>(min(problem.below, start));
    const int filled =
        exists ? static_cast<int>(min(static_cast<Index>(slots), problem.length - start + below))
               : 0;
    int slot = (start > first ? below : 0) + lane;
    const T* from = x + ((start - below + slot) * x_stride);
#pragma unroll 1
    while (slot < slots) {
      std::array<T, kAtOnce> values{};
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k, from += plan.lanes * x_stride) {
        if (const int at = slot + (k * plan.lanes); at >= first_filled && at < filled)
          values[k] = *from;
      }
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k, slot += plan.lanes) {
        if (slot < slots) staged[slot * stride] = widen(values[k]);
      }
    }
    __syncthreads();

    const int count =
        exists ? static_cast<int>(min(static_cast<Index>(plan.chunk), end - start)) : 0;
    T* to = y + ((start + lane) * y_stride);
#pragma unroll 1
    for (int i = lane; i < count; i += plan.lanes, to += plan.lanes * y_stride) {
      const C* const window = staged + (i * stride);
      *to = narrow<T>(lrn_of_window(problem, window[below * stride], window, stride, taps));
    }
  }
}

/// One thread for each element, reading x or else its `copy`, which an earlier launch `fills`.
template <class T>
__global__ void __launch_bounds__(256)
    lrn_direct(T* copy, const bool fills, const __grid_constant__ LrnProblem problem) {
  const Index index = (static_cast<Index>(blockIdx.x) * blockDim.x) + threadIdx.x;
  const Index pixel = index / problem.length;
  const Index channel = index % problem.length;
  await_earlier_kernels();
  if (pixel >= problem.groups) return;
  const auto& strides = problem.reduced()[0].stride;
  const T* x = group_start<const T>(problem, kX, pixel) + (channel * strides[kX]);
  if (fills) {
    copy[index] = *x;
    return;
  }
  if (copy != nullptr) x = copy + index;
  const Index stride = copy != nullptr ? 1 : strides[kX];
  const Index below = min(problem.below, channel);
  const Index taps = below + 1 + min(problem.above, problem.length - 1 - channel);
  group_start<T>(problem, kY, pixel)[channel * strides[kY]] =
      narrow<T>(lrn_of_window(problem, widen(*x), x - (below * stride), stride, taps));
}

}  // namespace

void launch_lrn_tiled(const LrnProblem& problem, const LrnPlan& plan, void* copy,
                      const Queue& queue) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    if (plan.kernel == LrnPlan::Kernel::direct) {
      const Geometry geometry = {ceil_div<Index>(problem.groups * problem.length, plan.block),
                                 plan.block};
      if (copy != nullptr)
        launch(lrn_direct<T>, geometry, queue, static_cast<T*>(copy), true, problem);
      launch(lrn_direct<T>, geometry, queue, static_cast<T*>(copy), false, problem);
      return;
    }
    const Geometry geometry = {
        .blocks = plan.blocks_per_cut * ceil_div(problem.length, plan.channels_per_block),
        .threads = plan.block,
        .shared_bytes = plan.pixels_per_block * (plan.chunk + problem.taps() - 1) *
                        static_cast<Index>(sizeof(Compute<T>))};
    launch(problem.groups_are_interleaved() ? lrn_tiled<T, true> : lrn_tiled<T, false>, geometry,
           queue, plan, problem);
  });
}

}  // namespace normkit::cuda
