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

/// The result for `channel`, whose x is at `centre`; other channels lie `stride` apart.
template <class T, class Stride>
NORMKIT_DEVICE T lrn_at(const LrnProblem& problem, const T* centre, Stride stride, Index channel) {
  using C = Compute<T>;
  const LrnConstants<C>& constants = problem.constants<C>();
  const auto below = static_cast<Stride>(min(problem.below, channel));
  const Stride taps =
      below + 1 + static_cast<Stride>(min(problem.above, problem.length - 1 - channel));
  const T* const window = centre - (below * stride);
  CompensatedSum<C> squares;
#pragma unroll 1
  for (Stride first = 0; first < taps; first += kChain) {
    C chain = 0;
#pragma unroll 4
    for (Stride tap = first; tap < min(taps, first + kChain); ++tap) {
      const C value = widen(window[tap * stride]);
      chain = fma(value, value, chain);
    }
    squares.add(chain);
  }
  const C x = widen(*centre);
  std::array<C, 1> s = {fma(squares.total, constants.factor, constants.bias)};
  if (is_in_range(s[0], constants)) [[likely]] {
    raise_all(s, constants);
    return narrow<T>(x * s[0]);
  }
  if (x == 0 && !isnan(s[0])) return *centre;
  return narrow<T>(
      static_cast<C>(lrn_carefully(x, taps, Taps<T>{window, stride}, problem.formula)));
}

/// A block walks along the channels of its pixels a chunk at a time, and carries over the channels
/// below the chunk, which an in-place call has by then overwritten.
template <class T>
__global__ void __launch_bounds__(256) lrn_tiled(const LrnPlan plan, const bool pixels_are_closer,
                                                 const __grid_constant__ LrnProblem problem) {
  const auto blocks_per_cut =
      static_cast<unsigned>(ceil_div<Index>(problem.groups, plan.pixels_per_block));
  const Index first_pixel = static_cast<Index>(blockIdx.x % blocks_per_cut) * plan.pixels_per_block;
  const int pixels = static_cast<int>(
      min(static_cast<Index>(plan.pixels_per_block), problem.groups - first_pixel));
  const Index first = blockIdx.x / blocks_per_cut * plan.channels_per_block;
  const Index end = min(first + plan.channels_per_block, problem.length);
  const auto below = static_cast<int>(problem.below);
  const int slots = plan.chunk + static_cast<int>(problem.taps()) - 1;
  const int channel_stride = pixels_are_closer ? pixels : 1;
  const int pixel_stride = pixels_are_closer ? 1 : slots;
  T* const buffer = reinterpret_cast<T*>(dynamic_shared_memory());

  // Visits `count` slots of every pixel, in the order of global memory, without dividing each time.
  const auto for_each = [&](int first_slot, int count, const auto& visit) {
    if (count <= 0) return;
    const int inner_count = pixels_are_closer ? pixels : count;
    const int outer_count = pixels_are_closer ? count : pixels;
    const int inner_step = static_cast<int>(blockDim.x) % inner_count;
    const int outer_step = static_cast<int>(blockDim.x) / inner_count;
    int inner = static_cast<int>(threadIdx.x) % inner_count;
    for (int outer = static_cast<int>(threadIdx.x) / inner_count; outer < outer_count;
         outer += outer_step) {
      const int pixel = pixels_are_closer ? inner : outer;
      const int slot = first_slot + (pixels_are_closer ? outer : inner);
      visit(pixel, slot, buffer + (pixel * pixel_stride) + (slot * channel_stride));
      inner += inner_step;
      if (inner >= inner_count) {
        inner -= inner_count;
        ++outer;
      }
    }
  };
  const auto element = [&](int operand, int pixel, Index channel) {
    return group_start<T>(problem, operand, first_pixel + pixel) +
           (channel * problem.reduced()[0].stride[operand]);
  };

  await_earlier_kernels();
  for (Index start = first; start < end; start += plan.chunk) {
    int first_new = below - static_cast<int>(min(problem.below, start));
    if (start > first) {
      __syncthreads();
      for_each(0, below,
               [&](int, int, T* staged) { *staged = staged[plan.chunk * channel_stride]; });
      __syncthreads();
      first_new = below;
    }
    const int filled =
        static_cast<int>(min(static_cast<Index>(slots), problem.length - start + below));
    for_each(first_new, filled - first_new, [&](int pixel, int slot, T* staged) {
      const T* const x = element(kX, pixel, start - below + slot);
      if constexpr (sizeof(T) >= 4) {
        start_copy<sizeof(T)>(staged, x);
      } else {
        *staged = *x;
      }
    });
    finish_copies();
    __syncthreads();
    for_each(below, static_cast<int>(min(static_cast<Index>(plan.chunk), end - start)),
             [&](int pixel, int slot, const T* staged) {
               const Index channel = start - below + slot;
               *element(kY, pixel, channel) = lrn_at(problem, staged, channel_stride, channel);
             });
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
  const T* const x = group_start<const T>(problem, kX, pixel) + (channel * strides[kX]);
  if (fills) {
    copy[index] = *x;
    return;
  }
  group_start<T>(problem, kY, pixel)[channel * strides[kY]] = lrn_at(
      problem, copy != nullptr ? copy + index : x, copy != nullptr ? 1 : strides[kX], channel);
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
    const Geometry geometry = {.blocks = ceil_div<Index>(problem.groups, plan.pixels_per_block) *
                                         ceil_div(problem.length, plan.channels_per_block),
                               .threads = plan.block,
                               .shared_bytes = plan.pixels_per_block *
                                               (plan.chunk + problem.taps() - 1) *
                                               static_cast<Index>(sizeof(T))};
    launch(lrn_tiled<T>, geometry, queue, plan, problem.groups_are_interleaved(), problem);
  });
}

}  // namespace normkit::cuda
