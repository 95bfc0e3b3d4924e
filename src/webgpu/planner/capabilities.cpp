#include "webgpu/planner/capabilities.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"
#include "webgpu/planner/uniforms.hpp"

namespace normkit::webgpu {
namespace {

/// Shaders count bytes in 32 bits.
constexpr std::uint64_t kMaxBinding = std::uint64_t{1} << 31U;
constexpr std::uint64_t kMinBinding = std::uint64_t{1} << 20U;
constexpr std::uint64_t kMinWorkgroup = 64;
constexpr std::uint64_t kMinWorkgroups = 256;
constexpr std::uint64_t kStorageBuffers = 8;

/// The most that a kernel declares: team.wgsl's and row_store.wgsl's. It holds for every kernel
/// alike, or a row's address would decide how the row is summed.
constexpr std::uint64_t workgroup_bytes_for(std::uint64_t invocations) {
  return ((12 + 16) * invocations) + 32;
}

void require_enough(std::string_view operation, const Limits& limits) {
  const auto at_least = [&](const char* name, std::uint64_t limit, std::uint64_t least) {
    if (limit >= least) return;
    fail(ErrorCode::unavailable, operation, "the device's ", name, " is ", limit,
         ", but must be at least ", least);
  };
  at_least("maxStorageBufferBindingSize", limits.binding_bytes, kMinBinding);
  at_least("maxBufferSize", limits.buffer_bytes, kMinBinding);
  at_least("maxComputeInvocationsPerWorkgroup", limits.invocations, kMinWorkgroup);
  at_least("maxComputeWorkgroupSizeX", limits.workgroup_width, kMinWorkgroup);
  at_least("maxComputeWorkgroupsPerDimension", limits.workgroups, kMinWorkgroups);
  at_least("maxStorageBuffersPerShaderStage", limits.storage_buffers, kStorageBuffers);
  at_least("maxComputeWorkgroupStorageSize", limits.workgroup_bytes,
           workgroup_bytes_for(kMinWorkgroup));
  at_least("maxBindingsPerBindGroup", limits.bindings, kStorageBuffers + 1);
  at_least("maxUniformBufferBindingSize", limits.uniform_bytes, sizeof(Uniforms));

  const auto divides_ours = [&](const char* name, std::uint64_t alignment) {
    constexpr Index kOurs = Capabilities().binding_alignment;
    if (alignment <= kOurs) return;
    fail(ErrorCode::unavailable, operation, "the device's ", name, " is ", alignment,
         ", but must be at most ", kOurs);
  };
  divides_ours("minStorageBufferOffsetAlignment", limits.storage_alignment);
  divides_ours("minUniformBufferOffsetAlignment", limits.uniform_alignment);
}

std::uint64_t largest_workgroup(const Limits& limits) {
  // Metal gives each pipeline a limit of its own, and a dispatch beyond it may be silently skipped.
  const std::uint64_t wanted = limits.is_metal ? 256 : 1024;
  std::uint64_t size =
      std::bit_floor(std::min({limits.invocations, limits.workgroup_width, wanted}));
  while (workgroup_bytes_for(size) > limits.workgroup_bytes) size /= 2;
  return size;
}

}  // namespace

Capabilities capabilities_from(std::string_view operation, const Limits& limits) {
  require_enough(operation, limits);
  return {.max_binding_bytes = static_cast<Index>(std::min(limits.binding_bytes, kMaxBinding)),
          .max_buffer_bytes =
              static_cast<Index>(std::min(limits.buffer_bytes, kMaxBufferBytes) / 16 * 16),
          .max_workgroup = static_cast<Index>(largest_workgroup(limits)),
          .max_workgroups = static_cast<Index>(std::min(limits.workgroups, kMaxBinding)),
          .max_storage_buffers = static_cast<Index>(
              std::min({limits.storage_buffers, limits.bindings - 1, std::uint64_t{kRoles}})),
          .has_subgroups = limits.has_subgroups};
}

void settle(Capabilities& capabilities, const ProbeResult& probed) {
  capabilities.packs_to_nearest_even = probed.pack_rounds_otherwise == 0;
  capabilities.unpacks_subnormals = probed.unpack_flushes == 0;
  if (probed.subgroups_are_scattered != 0) capabilities.has_subgroups = false;
}

}  // namespace normkit::webgpu
