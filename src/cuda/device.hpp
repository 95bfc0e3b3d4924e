// A CUDA device: its properties, its errors, and a call's hold on it.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/backend.hpp"
#include "core/driver_gate.hpp"

namespace normkit::cuda {

struct DeviceProperties {
  int multiprocessors;
  Index shared_bytes_per_multiprocessor;
  /// Both the device and the code built for it have clusters and programmatic dependent launch.
  bool has_hopper_features;
};

/// Throws the `Error` that matches a failed `status`.
void check(cudaError_t status, std::string_view operation);

BackendInfo describe_devices();

/// Where a call's kernels go.
struct Queue {
  std::string_view operation;
  cudaStream_t stream;
  DeviceProperties device;
};

/// Makes a device current for as long as it lives, or refuses one that can't be used.
class DeviceScope {
 public:
  DeviceScope(std::string_view operation, Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  [[nodiscard]] Queue queue_for(const Job& job) const {
    return {job.operation, static_cast<cudaStream_t>(job.context->stream), *properties_};
  }

 private:
  DriverGate::Pass pass_;
  int previous_ = -1;
  const DeviceProperties* properties_;
};

/// A call's working memory: the caller's, or else taken from a pool and returned in stream order.
class Scratch {
 public:
  Scratch(const Job& job, Index bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  cudaStream_t stream_;
  bool is_owned_ = false;
};

}  // namespace normkit::cuda
