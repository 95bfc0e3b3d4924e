#include "cuda/device.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "core/fail.hpp"
#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

constexpr int kMaxDevices = 64;
/// Scratch memory up to this size stays in the pool between calls.
constexpr std::uint64_t kPoolBytes = std::uint64_t{64} << 20;

struct DeviceState {
  std::atomic<bool> is_ready = false;
  DeviceProperties properties{};
  std::atomic<cudaMemPool_t> pool = nullptr;
};

constinit std::array<DeviceState, kMaxDevices> states;
constinit std::mutex setting_up;
constinit DriverGate driver_gate;

/// Called once the runtime has started, so as to act before it ends.
void wait_for_calls_at_exit() {
  (void)std::atexit([] { driver_gate.close(); });
}

/// Lets one-time set-up run while a stream of this thread is being captured.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Why there is no device at all, or nothing if `count` has been set.
std::string count_devices(int& count) {
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return "";
  count = 0;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return join("the NVIDIA driver supports CUDA ", driver / 1000, ", but this build needs CUDA ",
                CUDART_VERSION / 1000);
  }
  return cudaGetErrorString(status);
}

int attribute(std::string_view operation, cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), operation);
  return value;
}

void require_usable(std::string_view operation, Device device) {
  int count = 0;
  if (const std::string reason = count_devices(count); !reason.empty()) {
    fail(ErrorCode::unavailable, operation, device, " is unavailable: ", reason);
  }
  if (device.index >= std::min(count, kMaxDevices)) {
    fail(ErrorCode::invalid_value, operation, "the device is ", device, ", but the last one is ",
         Device::cuda(std::min(count, kMaxDevices) - 1));
  }
  if (attribute(operation, cudaDevAttrComputeCapabilityMajor, device.index) < 8) {
    fail(ErrorCode::unavailable, operation, device, " is unavailable: it is older than sm_80");
  }
}

cudaMemPool_t scratch_pool(std::string_view operation, int index) {
  DeviceState& state = states[index];
  if (cudaMemPool_t pool = state.pool) return pool;
  const std::scoped_lock lock(setting_up);
  if (state.pool == nullptr) {
    const OutsideCapture relaxed;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = index;
    cudaMemPool_t pool = nullptr;
    check(cudaMemPoolCreate(&pool, &properties), operation);
    std::uint64_t threshold = kPoolBytes;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold), operation);
    // Otherwise one stream could be made to wait for another, just to reuse its memory.
    int allowed = 0;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &allowed),
          operation);
    state.pool = pool;
  }
  return state.pool;
}

}  // namespace

void check(cudaError_t status, std::string_view operation) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next call would report it again.
  if (status == cudaErrorMemoryAllocation)
    fail(ErrorCode::out_of_memory, operation, "out of device memory");
  if (status == cudaErrorNoKernelImageForDevice) {
    fail(ErrorCode::unavailable, operation,
         "this build has no code for the device; add its architecture to CMAKE_CUDA_ARCHITECTURES");
  }
  fail(ErrorCode::device_failure, operation, "CUDA reported ", cudaGetErrorName(status), ": ",
       cudaGetErrorString(status));
}

BackendInfo describe_devices() {
  BackendInfo info = {.name = "cuda", .devices = {}, .unavailable_reason = {}};
  const DriverGate::Pass pass(driver_gate);
  const char* const obstacle = pass.obstacle();
  int count = 0;
  info.unavailable_reason = obstacle != nullptr ? obstacle : count_devices(count);
  for (int index = 0; index < std::min(count, kMaxDevices); ++index) {
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, index), "backends");
    if (device.major < 8) continue;
    info.devices.push_back(
        {Device::cuda(index),
         join(static_cast<const char*>(device.name), " (sm_", device.major, device.minor, ")"),
         device.totalGlobalMem});
  }
  if (count > 0 && info.devices.empty())
    info.unavailable_reason = "every device is older than sm_80";
  return info;
}

DeviceScope::DeviceScope(std::string_view operation, Device device) : pass_(driver_gate) {
  if (const char* const obstacle = pass_.obstacle())
    fail(ErrorCode::unavailable, operation, device, " is unavailable: ", obstacle);
  const bool is_ready = device.index < kMaxDevices && states[device.index].is_ready;
  if (!is_ready) require_usable(operation, device);
  DeviceState& state = states[device.index];
  properties_ = &state.properties;

  int current = 0;
  check(cudaGetDevice(&current), operation);
  if (current != device.index) {
    check(cudaSetDevice(device.index), operation);
    previous_ = current;
  }
  if (is_ready) return;
  try {
    const std::scoped_lock lock(setting_up);
    if (state.is_ready) return;
    const OutsideCapture relaxed;
    state.properties = {
        attribute(operation, cudaDevAttrMultiProcessorCount, device.index),
        attribute(operation, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device.index),
        compiled_architecture(operation) >= 90};
    wait_for_calls_at_exit();
    state.is_ready = true;
  } catch (...) {
    if (previous_ >= 0) cudaSetDevice(previous_);
    throw;
  }
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) cudaSetDevice(previous_);
}

Scratch::Scratch(const Job& job, Index bytes)
    : data_(job.supplied_scratch(static_cast<std::size_t>(bytes))),
      stream_(static_cast<cudaStream_t>(job.context->stream)) {
  if (data_ != nullptr || bytes == 0) return;
  void* memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, static_cast<std::size_t>(bytes),
                                scratch_pool(job.operation, job.device.index), stream_),
        job.operation);
  data_ = static_cast<std::byte*>(memory);
  is_owned_ = true;
}

Scratch::~Scratch() {
  if (is_owned_) cudaFreeAsync(data_, stream_);
}

}  // namespace normkit::cuda
