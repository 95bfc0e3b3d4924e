#include "cuda/device.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/fail.hpp"
#include "cuda/driver.hpp"
#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

struct DeviceState {
  std::atomic<bool> is_usable = false;
  std::atomic<CUcontext> primary_context = nullptr;
};

constinit std::array<DeviceState, kMaxDevices> states;
std::mutex setting_up;
constinit DriverGate driver_gate;

/// Called once the runtime has started, so as to act before it ends.
void wait_for_calls_at_exit() {
  call_at_exit([] { driver_gate.close(); });
}

std::string release(int version) { return join(version / 1000, ".", version % 1000 / 10); }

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
    return join("the NVIDIA driver supports CUDA ", release(driver), ", but this build needs CUDA ",
                CUDART_VERSION / 1000);
  }
  return cudaGetErrorString(status);
}

int attribute(std::string_view operation, cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), operation);
  return value;
}

bool is_too_old(int major, int minor) { return (10 * major) + minor < 75; }

void require_usable(std::string_view operation, Device device) {
  int count = 0;
  if (const std::string reason = count_devices(count); !reason.empty()) {
    fail(ErrorCode::unavailable, operation, device, " is unavailable: ", reason);
  }
  if (device.index >= std::min(count, kMaxDevices)) {
    fail(ErrorCode::invalid_value, operation, "the device is ", device, ", but the last one is ",
         Device::cuda(std::min(count, kMaxDevices) - 1));
  }
  if (is_too_old(attribute(operation, cudaDevAttrComputeCapabilityMajor, device.index),
                 attribute(operation, cudaDevAttrComputeCapabilityMinor, device.index))) {
    fail(ErrorCode::unavailable, operation, device, " is unavailable: it is older than sm_75");
  }
}

/// The runtime's errors have the numbers of the driver's.
void require(CUresult status, std::string_view operation) {
  check(static_cast<cudaError_t>(status), operation);
}

/// Retained once, and again after the program has reset the device.
CUcontext primary_context(std::string_view operation, int index) {
  unsigned flags = 0;
  int is_active = 0;
  require(driver(operation).get_primary_context_state(index, &flags, &is_active), operation);
  CUcontext context = states[index].primary_context;
  if (context == nullptr || is_active == 0) {
    const OutsideCapture relaxed;
    require(driver(operation).retain_primary_context(&context, index), operation);
    states[index].primary_context = context;
  }
  return context;
}

DeviceProperties ask_properties(const Queue& queue, int index) {
  const OutsideCapture relaxed;
  const auto ask = [&](cudaDeviceAttr which) { return attribute(queue.operation, which, index); };
  const char* const setting = std::getenv("NORMKIT_CUDA_PORTABLE");
  const auto has = [&](cudaDeviceAttr feature) {
    return (setting == nullptr || std::string_view(setting) != "1") && ask(feature) != 0;
  };
  const int architecture = compiled_architecture(queue.operation);
  const bool has_hopper_features = architecture >= 90;
  const int shared_bytes = ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  return {.multiprocessors =
              multiprocessors_of_context(queue.operation, ask(cudaDevAttrMultiProcessorCount)),
          // Turing's code gets Turing's plans, so that any GPU can test them.
          .shared_bytes_per_multiprocessor =
              architecture < 80 ? std::min(shared_bytes, 65536) : shared_bytes,
          .has_hopper_features = has_hopper_features,
          // Some of the kernels' blocks have a multiprocessor to themselves.
          .max_cluster =
              has_hopper_features && has(cudaDevAttrClusterLaunch)
                  ? largest_cluster(queue.operation, ask(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                                    queue.stream)
                  : 1,
          .has_cooperative_launch = has(cudaDevAttrCooperativeLaunch),
          .has_memory_pools = has(cudaDevAttrMemoryPoolsSupported),
          .l2_bytes = ask(cudaDevAttrL2CacheSize),
          // The clock is in kHz, and has two transfers to a cycle.
          .bytes_per_microsecond =
              Index{ask(cudaDevAttrMemoryClockRate)} * ask(cudaDevAttrGlobalMemoryBusWidth) / 4000,
          .has_asynchronous_copies = architecture >= 80};
}

/// Those of the current context.
const DeviceProperties& properties_of(const Queue& queue, int index) {
  using Known = std::map<std::uint64_t, DeviceProperties>;
  thread_local const Known::value_type* latest = nullptr;
  if (latest != nullptr && latest->first == queue.context) return latest->second;
  const std::scoped_lock lock(setting_up);
  static Known& known = *new Known;  // Never destroyed: other threads may call during the exit.
  auto found = known.find(queue.context);
  if (found == known.end()) {
    found = known.emplace(queue.context, ask_properties(queue, index)).first;
    if (known.size() == 1) wait_for_calls_at_exit();
  }
  latest = &*found;
  return latest->second;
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
  if (status == cudaErrorUnsupportedPtxVersion) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    fail(ErrorCode::unavailable, operation,
         "this build has no machine code for the device, and a driver for CUDA ", release(driver),
         " can't compile what CUDA ", release(CUDART_VERSION),
         " built; update the driver, or add the device's architecture to CMAKE_CUDA_ARCHITECTURES");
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
    if (is_too_old(device.major, device.minor)) continue;
    info.devices.push_back(
        {Device::cuda(index),
         join(static_cast<const char*>(device.name), " (sm_", device.major, device.minor, ")"),
         device.totalGlobalMem});
  }
  if (count > 0 && info.devices.empty())
    info.unavailable_reason = "every device is older than sm_75";
  return info;
}

DeviceScope::DeviceScope(std::string_view operation, Device device, void* stream)
    : pass_(driver_gate), queue_{operation, static_cast<cudaStream_t>(stream), {}, 0} {
  if (const char* const obstacle = pass_.obstacle())
    fail(ErrorCode::unavailable, operation, device, " is unavailable: ", obstacle);
  if (device.index >= kMaxDevices || !states[device.index].is_usable) {
    require_usable(operation, device);
    states[device.index].is_usable = true;
  }
  try {
    enter(device);
    queue_.device = properties_of(queue_, device.index);
  } catch (...) {
    leave();
    throw;
  }
}

void DeviceScope::enter(Device device) {
  const std::string_view operation = queue_.operation;
  const Driver& functions = driver(operation);
  const auto is_on_device = [&] {
    CUdevice current = -1;
    unsigned long long id = 0;
    const bool is_alive = functions.get_current_device(&current) == CUDA_SUCCESS &&
                          functions.get_context_id(nullptr, &id) == CUDA_SUCCESS;
    queue_.context = id;
    return is_alive && current == device.index;
  };
  require(functions.get_current_context(&previous_), operation);
  cudaStream_t stream = queue_.stream;
  CUcontext wanted = nullptr;
  if (stream != nullptr && stream != cudaStreamLegacy && stream != cudaStreamPerThread) {
    require(functions.get_stream_context(stream, &wanted), operation);
  } else if (previous_ != nullptr && is_on_device()) {
    return;
  } else {
    wanted = primary_context(operation, device.index);
  }
  has_switched_ = wanted != previous_;
  if (has_switched_) require(functions.set_current_context(wanted), operation);
  if (!is_on_device()) {
    fail(ErrorCode::invalid_value, operation,
         "the stream belongs to another device, but must be one of ", device);
  }
}

void DeviceScope::leave() const {
  if (has_switched_) driver(queue_.operation).set_current_context(previous_);
}

}  // namespace normkit::cuda
