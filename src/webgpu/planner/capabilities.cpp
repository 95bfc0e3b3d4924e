#include "webgpu/planner/capabilities.hpp"

#include <algorithm>
#include <bit>

#include "core/backend.hpp"
#include "core/fail.hpp"

namespace normkit::webgpu {

Capabilities capabilities_from(std::string_view operation, const Limits& limits,
                               bool has_subgroups) {
  // Shaders count bytes in 32 bits.
  constexpr std::uint64_t kMaxBinding = std::uint64_t{1} << 31U;
  constexpr std::uint64_t kMaxWorkgroup = 1024;
  const auto workgroup = static_cast<Index>(
      std::bit_floor(std::min({limits.invocations, limits.workgroup_width, kMaxWorkgroup})));
  if (workgroup < Capabilities().max_workgroup || limits.storage_buffers < 8 ||
      limits.workgroup_bytes < 16384) {
    fail(ErrorCode::unavailable, operation,
         "the device's limits for compute shaders are below WebGPU's defaults");
  }
  return {.max_binding_bytes = static_cast<Index>(std::min(limits.binding_bytes, kMaxBinding)),
          .max_buffer_bytes =
              static_cast<Index>(std::min(limits.buffer_bytes, kMaxWebGpuBuffer) / 16 * 16),
          .max_workgroup = workgroup,
          .max_workgroups = static_cast<Index>(limits.workgroups),
          .has_subgroups = has_subgroups};
}

void settle(Capabilities& capabilities, const ProbeResult& probed) {
  capabilities.packs_to_nearest_even = probed.pack_rounds_otherwise == 0;
  if (probed.subgroups_are_scattered != 0) capabilities.has_subgroups = false;
}

}  // namespace normkit::webgpu
