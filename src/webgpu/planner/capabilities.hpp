// What the planner may use of a device.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/portable.hpp"

namespace normkit::webgpu {

/// The defaults are what every device has.
struct Capabilities {
  Index max_binding_bytes = Index{128} << 20;
  Index max_buffer_bytes = Index{256} << 20;
  Index binding_alignment = 256;
  Index max_workgroup = 256;
  Index max_workgroups = 65535;  ///< In each dimension.
  /// And each is a run of neighbouring invocations.
  bool has_subgroups = false;
  /// `pack2x16float` does, and keeps subnormal numbers and NaN.
  bool packs_to_nearest_even = false;
};

/// As a device reports them.
struct Limits {
  std::uint64_t binding_bytes;
  std::uint64_t buffer_bytes;
  std::uint64_t invocations;
  std::uint64_t workgroup_width;
  std::uint64_t workgroups;
  std::uint64_t storage_buffers;
  std::uint64_t workgroup_bytes;
};

/// Refuses limits below WebGPU's defaults.
Capabilities capabilities_from(std::string_view operation, const Limits& limits,
                               bool has_subgroups);

/// What `plan_probe` leaves in memory that was zero.
struct ProbeResult {
  std::uint32_t pack_rounds_otherwise;
  std::uint32_t subgroups_are_scattered;
};

void settle(Capabilities& capabilities, const ProbeResult& probed);

}  // namespace normkit::webgpu
