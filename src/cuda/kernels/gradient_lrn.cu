#include "core/lrn_gradients.hpp"
#include "cuda/kernels/launch.cuh"
#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

constexpr int kBlock = 128;

template <class T>
__global__ void __launch_bounds__(kBlock)
    lrn_gradients(const Index chunks, const bool pixels_are_adjacent,
                  const __grid_constant__ LrnGradients problem) {
  const Index number = (static_cast<Index>(blockIdx.x) * kBlock) + threadIdx.x;
  const Index outer = quick_divide(number, pixels_are_adjacent ? problem.groups : chunks);
  const Index pixel = pixels_are_adjacent ? number - (outer * problem.groups) : outer;
  const Index chunk = pixels_are_adjacent ? outer : number - (outer * chunks);
  await_earlier_kernels();
  if (number < problem.groups * chunks)
    normkit::lrn_gradients<T>(problem, pixel, chunk * kLrnChunk);
}

}  // namespace

void launch_step(const LrnGradients& problem, const Queue& queue) {
  const Index chunks = ceil_div<Index>(problem.length, kLrnChunk);
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T) {
    launch(lrn_gradients<T>, {ceil_div<Index>(problem.groups * chunks, kBlock), kBlock}, queue,
           chunks, problem.groups_are_interleaved(), problem);
  });
}

}  // namespace normkit::cuda
