// Launches a kernel so that it can start while the one before it drains.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <limits>

#include "core/fail.hpp"
#include "cuda/launchers.hpp"

namespace normkit::cuda {

/// For `__launch_bounds__`: as many of the `wanted` blocks as a multiprocessor has threads for.
constexpr int blocks_that_fit([[maybe_unused]] int threads, int wanted) {
#if __CUDA_ARCH__ == 750
  wanted = std::min(wanted, 1024 / threads);
#endif
  return wanted;
}

/// Every dependent launch's kernel calls this before it touches global memory.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class Kernel>
void allow_shared_memory(Kernel* kernel, const Geometry& geometry, const Queue& queue) {
  if (geometry.shared_bytes <= Index{40} << 10) return;
  // The same for all of a kernel's launches, which threads may make at once.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(shared_limit(queue.device))),
        queue.operation);
}

/// How many such blocks a multiprocessor holds.
template <class Kernel>
Index resident_blocks(Kernel* kernel, const Geometry& geometry, const Queue& queue) {
  allow_shared_memory(kernel, geometry, queue);
  int count = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
            &count, kernel, geometry.threads, static_cast<std::size_t>(geometry.shared_bytes)),
        queue.operation);
  return count;
}

template <class... Parameters, class... Arguments>
cudaError_t try_launch(void (*kernel)(Parameters...), const Geometry& geometry, const Queue& queue,
                       const Arguments&... arguments) {
  if (geometry.blocks > std::numeric_limits<int>::max()) {
    fail(ErrorCode::invalid_value, queue.operation, "x needs ", geometry.blocks,
         " thread blocks, but CUDA allows 2^31 - 1");
  }
  allow_shared_memory(kernel, geometry, queue);
  std::array<cudaLaunchAttribute, 2> attributes{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(geometry.cluster), 1, 1};

  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(geometry.blocks));
  config.blockDim = dim3(static_cast<unsigned>(geometry.threads / geometry.layers),
                         static_cast<unsigned>(geometry.layers));
  config.dynamicSmemBytes = static_cast<std::size_t>(geometry.shared_bytes);
  config.stream = queue.stream;
  config.attrs = attributes.data();
  config.numAttrs = !queue.device.has_hopper_features ? 0 : geometry.cluster > 1 ? 2 : 1;
  if (geometry.is_cooperative) {
    attributes[0].id = cudaLaunchAttributeCooperative;
    attributes[0].val.cooperative = 1;
    config.numAttrs = 1;
  }
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/// False if the context is too small for a cooperative grid. Throws for any other failure.
inline bool was_accepted(cudaError_t status, const Queue& queue) {
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    cudaGetLastError();
    return false;
  }
  check(status, queue.operation);
  return true;
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Geometry& geometry, const Queue& queue,
            const Arguments&... arguments) {
  check(try_launch(kernel, geometry, queue, arguments...), queue.operation);
}

}  // namespace normkit::cuda
