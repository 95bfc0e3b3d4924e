// Within a dispatch, WebGPU forbids a buffer that is both writable and read-only, and writable
// bindings that overlap. So in a buffer that is written, tensors that overlap share one binding.
#include "webgpu/planner/bindings.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"

namespace normkit::webgpu {
namespace {

struct Region {
  int buffer;
  Extent extent;
  Slot slot;
};

Region region_of(const Shape& shape, const Access& access, const Target& target) {
  const Index alignment = target.capabilities.binding_alignment;
  if (!shape.has(access.role)) {
    const Index begin = static_cast<int>(access.role) * alignment;
    return {access.writes ? kSpareOutput : kSpareInput,
            {begin, begin + kQuadBytes},
            {access.unit, access.writes}};
  }
  const Location& location = shape.tensor(access.role).location;
  const Extent extent = shape.extent(access.role);
  const bool has_quads =
      access.unit == Unit::quad && round_up(extent.end, kQuadBytes) <= location.buffer_bytes;
  return {location.buffer,
          {extent.begin / alignment * alignment,
           round_up(extent.end, has_quads ? kQuadBytes : kWordBytes)},
          {has_quads ? Unit::quad : std::max(access.unit, Unit::word), access.writes}};
}

bool must_share(const Region& a, const Region& b, bool joins_scratch) {
  if (joins_scratch && a.buffer == kScratch && b.buffer == kScratch) return true;
  return a.buffer == b.buffer && a.slot.is_writable && a.extent.begin < b.extent.end &&
         b.extent.begin < a.extent.end;
}

/// For each region, the first that shares its binding, which has grown to cover the others.
std::vector<std::size_t> merge(std::vector<Region>& regions, bool joins_scratch) {
  for (Region& region : regions) {
    region.slot.is_writable = std::ranges::any_of(regions, [&](const Region& other) {
      return other.buffer == region.buffer && other.slot.is_writable;
    });
  }
  std::vector<std::size_t> leaders(regions.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  for (bool changed = true; std::exchange(changed, false);) {
    for (std::size_t a = 0; a < regions.size(); ++a) {
      for (std::size_t b = a + 1; b < regions.size(); ++b) {
        if (leaders[a] != a || leaders[b] != b ||
            !must_share(regions[a], regions[b], joins_scratch))
          continue;
        regions[a].extent = {std::min(regions[a].extent.begin, regions[b].extent.begin),
                             std::max(regions[a].extent.end, regions[b].extent.end)};
        regions[a].slot.unit = std::max(regions[a].slot.unit, regions[b].slot.unit);
        std::ranges::replace(leaders, b, a);
        changed = true;
      }
    }
  }
  return leaders;
}

}  // namespace

void bind(const Shape& shape, const Target& target, Dispatch& dispatch) {
  std::vector<Access*> accesses;
  std::vector<Region> regions;
  accesses.reserve(dispatch.program.accesses.size());
  regions.reserve(dispatch.program.accesses.size());
  for (Access& access : dispatch.program.accesses) {
    access.slot = kUnbound;
    if (!shape.has(access.role) && !dispatch.program.binds_absent) continue;
    accesses.push_back(&access);
    regions.push_back(region_of(shape, access, target));
  }
  const std::vector<std::size_t> leaders =
      merge(regions, std::ssize(regions) > target.capabilities.max_storage_buffers);

  for (std::size_t i = 0; i < accesses.size(); ++i) {
    const auto& [buffer, extent, slot] = regions[leaders[i]];
    if (extent.end - extent.begin > target.capabilities.max_binding_bytes) {
      fail(ErrorCode::invalid_value, target.operation, "one step needs ", extent.end - extent.begin,
           " bytes at once, but the device's maxStorageBufferBindingSize is ",
           target.capabilities.max_binding_bytes);
    }
    accesses[i]->slot =
        leaders[i] == i ? static_cast<int>(dispatch.bindings.size()) : accesses[leaders[i]]->slot;
    if (leaders[i] == i) {
      dispatch.bindings.push_back({buffer, extent.begin, extent.end - extent.begin});
      dispatch.program.slots.push_back(slot);
    }
    const Role role = accesses[i]->role;
    if (!shape.has(role)) continue;
    const Tensor& tensor = shape.tensor(role);
    dispatch.uniforms.origin.of[role] =
        static_cast<std::int32_t>((tensor.location.offset - extent.begin) / tensor.element_bytes);
    dispatch.uniforms.types.of[role] = static_cast<std::int32_t>(tensor.dtype);
  }
}

}  // namespace normkit::webgpu
