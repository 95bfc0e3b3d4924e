#pragma once

#include <cstddef>

namespace normkit {

struct Explanation;

/// Lends the host program's threads to a CPU call, in place of normkit's own pool.
struct ParallelFor {
  using Task = void (*)(void* argument, int index);

  /// Must call `task(argument, i)` once for each i in [0, count), in any order and on any threads,
  /// and return when all have returned. Tasks never wait for each other and never throw.
  void (*run)(void* user, int count, Task task, void* argument) = nullptr;
  void* user = nullptr;
  /// How many tasks can run at once; `count` never exceeds it.
  int threads = 1;
};

/// Lends the host program's allocator to a call that turns out to need working memory.
struct ScratchAllocator {
  /// Returns memory on the tensors' device, at any alignment, or null if there is none. It must
  /// last until the stream has done the call's work. An exception passes through the call.
  void* (*allocate)(void* user, std::size_t bytes) = nullptr;
  void* user = nullptr;
};

/// How a call runs. The default suits most programs.
struct Context {
  /// The `cudaStream_t` for tensors on a CUDA device; null is the default stream. On WebGPU, the
  /// `WGPUCommandEncoder` to record the call in; null submits it at once.
  void* stream = nullptr;

  /// Working memory on the tensors' device, at any alignment, used by no other call at the same
  /// time. If null, `allocator` or else normkit allocates it. Too small a buffer is an error.
  void* scratch = nullptr;
  std::size_t scratch_bytes = 0;

  /// If set, the call checks its arguments, stores the scratch bytes that it needs here, and does
  /// nothing else. The answer holds for the same shapes, strides, types, options and thread count,
  /// and for an output that is in place if this one is.
  std::size_t* required_scratch_bytes = nullptr;

  ParallelFor parallel_for{};
  ScratchAllocator allocator{};

  /// If set, the call checks its arguments, describes its plan here, and does nothing else.
  Explanation* explanation = nullptr;
};

}  // namespace normkit
