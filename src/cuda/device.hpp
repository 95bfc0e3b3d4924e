// A CUDA device: its properties, its errors, and a call's hold on it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

#include "core/backend.hpp"
#include "cuda/plans.hpp"
#include "platform/driver_gate.hpp"

namespace normkit::cuda {

/// Lets set-up run while a stream is being captured.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline constexpr int kMaxDevices = 64;

/// Throws the `Error` that matches a failed `status`.
void check(cudaError_t status, std::string_view operation);

BackendInfo describe_devices();

/// Where a call's kernels go.
struct Queue {
  std::string_view operation;
  cudaStream_t stream;
  DeviceProperties device;
  std::uint64_t context;  ///< Its number, which no later context has.
};

/// Makes the stream's context current for as long as it lives, or refuses a device that can't be
/// used. It restores the context, where `cudaSetDevice` would create one on the previous device.
class DeviceScope {
 public:
  DeviceScope(std::string_view operation, Device device, void* stream = nullptr);
  explicit DeviceScope(const Job& job)
      : DeviceScope(job.operation, job.device, job.context->stream) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { leave(); }

  [[nodiscard]] const Queue& queue() const { return queue_; }

 private:
  void enter(Device device);
  void leave() const;

  DriverGate::Pass pass_;
  Queue queue_;
  CUcontext previous_ = nullptr;
  bool has_switched_ = false;
};

}  // namespace normkit::cuda
