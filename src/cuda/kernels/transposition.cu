// Turns squares of elements, so as to read and write along memory: a thread's in its registers if
// the sides are whole packs, and otherwise a block's through shared memory.
#include "cuda/fused_launchers.hpp"
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"

namespace normkit::cuda {
namespace {

constexpr int kSide = 64;
constexpr int kLines = 4;  ///< Of a square, that its block takes at once.

template <class Bits>
__global__ void __launch_bounds__(kSide* kLines)
    transpose(const __grid_constant__ Transposition problem) {
  __shared__ Bits square[kSide][kSide + (sizeof(Bits) == 2 ? 2 : 1)];  // NOLINT(*-avoid-c-arrays)
  const Axis<2>& written = problem.reduced()[0];
  const Axis<2>& read = problem.reduced()[1];
  const Index across = ceil_div<Index>(written.size, kSide);
  const Index down = ceil_div<Index>(read.size, kSide);
  const Index outer = quick_divide(blockIdx.x, across);
  const Index group = quick_divide(outer, down);
  const Index first_written = (blockIdx.x - (outer * across)) * kSide;
  const Index first_read = (outer - (group * down)) * kSide;
  const auto width = static_cast<int>(min(written.size - first_written, Index{kSide}));
  const auto height = static_cast<int>(min(read.size - first_read, Index{kSide}));
  const int lane = static_cast<int>(threadIdx.x) % kSide;
  const int line = static_cast<int>(threadIdx.x) / kSide;
  const auto start = [&](int operand, int along_written, int along_read) {
    return group_start<Bits>(problem, operand, group) +
           ((first_written + along_written) * written.stride[operand]) +
           ((first_read + along_read) * read.stride[operand]);
  };
  const Bits* const from = start(1, line, lane);
  Bits* const to = start(0, lane, line);
  await_earlier_kernels();
  std::array<Bits, kSide / kLines> values{};
#pragma unroll
  for (int i = 0; i < kSide; i += kLines) {
    if (line + i < width && lane < height) values[i / kLines] = from[i * written.stride[1]];
  }
#pragma unroll
  for (int i = 0; i < kSide; i += kLines) square[line + i][lane] = values[i / kLines];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSide; i += kLines) {
    if (line + i < height && lane < width) to[i * read.stride[0]] = square[lane][line + i];
  }
}

/// Both sides of a warp's squares fill whole sectors.
constexpr int kWarpSide = 4;

template <class Bits, int kWidth>
__global__ void __launch_bounds__(kSide* kLines)
    transpose_packs(const __grid_constant__ Transposition problem) {
  using Side = std::array<Bits, kWidth>;
  using Words = Pack<float, sizeof(Side) / 4>;
  const Axis<2>& written = problem.reduced()[0];
  const Axis<2>& read = problem.reduced()[1];
  const int lanes = problem.lanes;
  const int depth = (kSide * kLines) >> log2_of(lanes);
  const Index across = (written.size + (lanes * kWidth) - 1) >> log2_of(lanes * kWidth);
  const Index down = (read.size + (depth * kWidth) - 1) >> log2_of(depth * kWidth);
  const Index outer = quick_divide(blockIdx.x, across);
  const Index group = quick_divide(outer, down);
  const auto thread = static_cast<int>(threadIdx.x);
  const int own_written =
      (thread % kWarpSide) + ((thread >> log2_of(kWarpSide * depth)) * kWarpSide);
  const Index at_written = (((blockIdx.x - (outer * across)) * lanes) + own_written) * kWidth;
  const Index at_read =
      (((outer - (group * down)) * depth) + ((thread / kWarpSide) & (depth - 1))) * kWidth;
  const auto start = [&](int operand) {
    return group_start<Bits>(problem, operand, group) + (at_written * written.stride[operand]) +
           (at_read * read.stride[operand]);
  };
  const Bits* const from = start(1);
  Bits* const to = start(0);
  await_earlier_kernels();
  if (at_written >= written.size || at_read >= read.size) return;
  std::array<Side, kWidth> square;
#pragma unroll
  for (int i = 0; i < kWidth; ++i)
    square[i] = __builtin_bit_cast(
        Side, Words::load(reinterpret_cast<const float*>(from + (i * written.stride[1]))));
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    Side turned;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) turned[j] = square[j][i];
    __builtin_bit_cast(Words, turned)
        .store_whole(reinterpret_cast<float*>(to + (i * read.stride[0])));
  }
}

}  // namespace

void launch_transposition(const Transposition& problem, const Queue& queue) {
  const Index bytes = problem.element_bytes(0);
  const auto blocks = [&](Index along_written, Index along_read) -> Geometry {
    return {problem.groups * ceil_div(problem.reduced()[0].size, along_written) *
                ceil_div(problem.reduced()[1].size, along_read),
            kSide * kLines};
  };
  if (const Index width = problem.width; width > 1) {
    return launch(bytes == 4   ? transpose_packs<std::uint32_t, 4>
                  : width == 8 ? transpose_packs<std::uint16_t, 8>
                               : transpose_packs<std::uint16_t, 4>,
                  blocks(problem.lanes * width, kSide * kLines / problem.lanes * width), queue,
                  problem);
  }
  launch(bytes == 2   ? transpose<std::uint16_t>
         : bytes == 4 ? transpose<std::uint32_t>
                      : transpose<std::uint64_t>,
         blocks(kSide, kSide), queue, problem);
}

}  // namespace normkit::cuda
