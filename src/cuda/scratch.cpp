// normkit's own scratch memory comes from a stream-ordered pool. But some devices have no pools,
// and a graph that captured a pool's allocation could be neither cloned nor launched twice at once.
// Those calls get a plain block, which is in use until the stream has passed the call, or the graph
// is gone.
#include "cuda/scratch.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <mutex>

namespace normkit::cuda {
namespace {

/// Scratch memory up to this size stays between calls.
constexpr std::uint64_t kKeptBytes = std::uint64_t{64} << 20;

std::mutex allocating;

cudaMemPool_t create_pool(std::string_view operation, int index) {
  const OutsideCapture relaxed;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = index;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), operation);
  std::uint64_t threshold = kKeptBytes;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold), operation);
  // Otherwise one stream could be made to wait for another, just to reuse its memory.
  int allowed = 0;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &allowed),
        operation);
  return pool;
}

cudaMemPool_t pool_of(std::string_view operation, int index) {
  constinit static std::array<std::atomic<cudaMemPool_t>, kMaxDevices> pools{};
  if (cudaMemPool_t pool = pools[index]) return pool;
  const std::scoped_lock lock(allocating);
  if (pools[index] == nullptr) pools[index] = create_pool(operation, index);
  return pools[index];
}

struct Block {
  std::uint64_t context;
  std::size_t bytes;
  void* data;
  std::atomic<bool> is_in_use = true;
};

/// CUDA calls this on a thread of its own, which may not call CUDA and so can't free the block.
void CUDART_CB give_back(void* is_in_use) { *static_cast<std::atomic<bool>*>(is_in_use) = false; }

/// Freeing a block waits for the device, so it is put off until the idle ones are many or needed.
Block& take_block(const Queue& queue, std::size_t bytes) {
  const std::scoped_lock lock(allocating);
  static auto& blocks = *new std::list<Block>;  // Never destroyed: graphs may outlive it.
  const auto is_idle = [&](const Block& block) {
    return block.context == queue.context && !block.is_in_use;
  };
  Block* best = nullptr;
  std::size_t idle_bytes = 0;
  for (Block& block : blocks) {
    if (!is_idle(block)) continue;
    idle_bytes += block.bytes;
    if (block.bytes >= bytes && (best == nullptr || block.bytes < best->bytes)) best = &block;
  }
  if (best != nullptr) {
    best->is_in_use = true;
    return *best;
  }

  const OutsideCapture relaxed;
  void* data = nullptr;
  if (idle_bytes > kKeptBytes || cudaMalloc(&data, bytes) != cudaSuccess) {
    cudaGetLastError();
    blocks.remove_if(
        [&](const Block& block) { return is_idle(block) && cudaFree(block.data) == cudaSuccess; });
    check(cudaMalloc(&data, bytes), queue.operation);
  }
  Block& block = blocks.emplace_back();
  block.context = queue.context;
  block.bytes = bytes;
  block.data = data;
  return block;
}

void keep_with_graph(Block& block, cudaGraph_t graph, std::string_view operation) {
  cudaUserObject_t holder = nullptr;
  check(
      cudaUserObjectCreate(&holder, &block.is_in_use, give_back, 1, cudaUserObjectNoDestructorSync),
      operation);
  check(cudaGraphRetainUserObject(graph, holder, 1, cudaGraphUserObjectMove), operation);
}

}  // namespace

Scratch::Scratch(const Job& job, const Queue& queue, std::size_t bytes)
    : data_(job.supplied_scratch(static_cast<std::size_t>(bytes))), stream_(queue.stream) {
  if (data_ != nullptr || bytes == 0) return;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream_, &capture, nullptr, &graph), job.operation);
  const bool is_captured = capture == cudaStreamCaptureStatusActive;
  if (queue.device.has_memory_pools && !is_captured) {
    check(cudaMallocFromPoolAsync(&data_, bytes, pool_of(job.operation, job.device.index), stream_),
          job.operation);
    is_from_pool_ = true;
    return;
  }
  Block& block = take_block(queue, bytes);
  data_ = block.data;
  if (is_captured) {
    keep_with_graph(block, graph, job.operation);
  } else {
    block_in_use_ = &block.is_in_use;
  }
}

Scratch::~Scratch() {
  if (is_from_pool_) cudaFreeAsync(data_, stream_);
  if (block_in_use_ != nullptr) cudaLaunchHostFunc(stream_, give_back, block_in_use_);
}

}  // namespace normkit::cuda
