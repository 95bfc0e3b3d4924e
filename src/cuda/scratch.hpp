// A CUDA call's working memory.
#pragma once

#include <atomic>

#include "cuda/device.hpp"

namespace normkit::cuda {

/// The caller's if it gave any. Otherwise normkit's own, which is given back in stream order.
class Scratch {
 public:
  Scratch(const Job& job, const Queue& queue, std::size_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_;
  cudaStream_t stream_;
  bool is_from_pool_ = false;
  std::atomic<bool>* block_in_use_ = nullptr;
};

}  // namespace normkit::cuda
