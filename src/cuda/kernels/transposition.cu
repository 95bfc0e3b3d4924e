// A block turns a square of elements through shared memory, so that it reads and writes along
// memory.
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

}  // namespace

void launch_transposition(const Transposition& problem, const Queue& queue) {
  const Index bytes = problem.element_bytes(0);
  const Index squares = ceil_div<Index>(problem.reduced()[0].size, kSide) *
                        ceil_div<Index>(problem.reduced()[1].size, kSide);
  launch(bytes == 2   ? transpose<std::uint16_t>
         : bytes == 4 ? transpose<std::uint32_t>
                      : transpose<std::uint64_t>,
         {problem.groups * squares, kSide * kLines}, queue, problem);
}

}  // namespace normkit::cuda
