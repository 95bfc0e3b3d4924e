// A kernel that is never launched, about which CUDA is asked what the others can do.
#include <algorithm>

#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

__global__ void probe() {}

}  // namespace

int compiled_architecture(std::string_view operation) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe), operation);
  return attributes.ptxVersion;
}

int largest_cluster(std::string_view operation, int shared_bytes, cudaStream_t stream) {
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        operation);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(kMaxCluster);
  config.blockDim = dim3(kMaxBlock);
  config.dynamicSmemBytes = static_cast<std::size_t>(shared_bytes);
  config.stream = stream;
  int blocks = 0;
  check(cudaOccupancyMaxPotentialClusterSize(&blocks, probe, &config), operation);
  return std::clamp(blocks, 1, kMaxCluster);
}

}  // namespace normkit::cuda
