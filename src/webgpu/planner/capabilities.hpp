// What the planner may use of a device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/portable.hpp"

namespace normkit::webgpu {

inline constexpr std::uint64_t kMaxBufferBytes = std::uint64_t{1} << 39U;

/// The defaults are WebGPU's.
struct Capabilities {
  Index max_binding_bytes = Index{128} << 20;
  Index max_buffer_bytes = Index{256} << 20;
  Index binding_alignment = 256;
  /// A power of two, for which every kernel has enough workgroup memory.
  Index max_workgroup = 256;
  Index max_workgroups = 65535;  ///< In each dimension.
  Index max_storage_buffers = 8;
  /// And each is a run of neighbouring invocations.
  bool has_subgroups = false;
  /// `pack2x16float` does, and keeps subnormal numbers and NaN.
  bool packs_to_nearest_even = false;
  /// `unpack2x16float` does.
  bool unpacks_subnormals = false;

  /// For the kernels that gain nothing from a larger one.
  [[nodiscard]] Index usual_workgroup() const { return std::min<Index>(max_workgroup, 256); }

  /// What a plan tries to keep its scratch memory within: well within one binding.
  [[nodiscard]] Index scratch_room() const {
    return std::min({Index{32} << 20, max_binding_bytes / 4, max_buffer_bytes / 4});
  }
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
  std::uint64_t bindings;
  std::uint64_t uniform_bytes;
  std::uint64_t storage_alignment;
  std::uint64_t uniform_alignment;
  bool has_subgroups;
  bool is_metal;
};

/// Refuses, by its name, a limit that no plan could keep within.
Capabilities capabilities_from(std::string_view operation, const Limits& limits);

/// What `plan_probe` leaves in memory that was zero.
struct ProbeResult {
  std::uint32_t pack_rounds_otherwise;
  std::uint32_t unpack_flushes;
  std::uint32_t subgroups_are_scattered;
};

void settle(Capabilities& capabilities, const ProbeResult& probed);

}  // namespace normkit::webgpu
