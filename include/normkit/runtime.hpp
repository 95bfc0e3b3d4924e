// Process-wide settings, and what this build can do on this machine.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "normkit/export.h"
#include "normkit/tensor.hpp"

namespace normkit {

NORMKIT_API const char* version() noexcept;

/// Limits CPU calls to `n` threads, the caller's among them; `n` is at least 1. The default
/// is NORMKIT_NUM_THREADS, or else the cores that affinity and the cgroup allow.
NORMKIT_API void set_num_threads(int n);
NORMKIT_API int get_num_threads();

/// The instruction sets that both this build and this processor have, best first: some of "avx512",
/// "avx2", "neon" and "baseline".
NORMKIT_API std::vector<std::string> instruction_sets();

/// The one that CPU calls use. The default is NORMKIT_INSTRUCTION_SET, or else the best.
NORMKIT_API std::string get_instruction_set();
NORMKIT_API void set_instruction_set(std::string_view name);

struct DeviceInfo {
  Device device;
  std::string name;              ///< "NVIDIA H100 80GB HBM3 (sm_90)"
  std::size_t memory_bytes = 0;  ///< 0 for the CPU and WebGPU.
};

struct BackendInfo {
  std::string name;                 ///< "cpu", "cuda", "webgpu"
  std::vector<DeviceInfo> devices;  ///< The usable ones.
  std::string unavailable_reason;   ///< Empty unless there is no usable device.
};

/// Every back end, usable or not.
NORMKIT_API std::vector<BackendInfo> backends();

}  // namespace normkit
