#include <algorithm>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// How far x's last element along these axes is from its first, or −1 unless all go forwards.
Index reach_of(const AxisSpan<kForwardRoles>& axes) {
  Index reach = 0;
  for (int i = 0; i < axes.rank; ++i) {
    if (axes[i].size > 1 && axes[i].stride[kX] <= 0) return -1;
    reach += (axes[i].size - 1) * axes[i].stride[kX];
  }
  return reach;
}

/// An estimate, since asking CUDA would slow every call.
Index blocks_on_device(const Geometry& grid, const DeviceProperties& device) {
  return device.multiprocessors *
         std::min<Index>(
             device.shared_bytes_per_multiprocessor / (grid.shared_bytes + kSharedOverhead),
             kTuning.resident_threads_per_multiprocessor / grid.threads);
}

}  // namespace

Lookahead plan_lookahead(const Problem& problem, const Geometry& grid,
                         const DeviceProperties& device) {
  const Index resident = blocks_on_device(grid, device);
  if (!device.has_hopper_features || grid.blocks <= resident || problem.has(kResidual)) return {};
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  const Index bytes = problem.groups * problem.length * size;
  const Index group_reach = reach_of(problem.reduced());
  const Index batch_reach = reach_of(problem.kept());
  if (group_reach < 0 || batch_reach < 0 || (group_reach + batch_reach + 1) * size != bytes)
    return {};
  // Groups that lie among one another are read together, so all of them must have come.
  const Index interleaved = group_reach < problem.length ? 0 : group_reach * size;
  if (interleaved > kTuning.max_interleaved_lookahead_bytes) return {};

  const Index step = ceil_div(bytes, grid.blocks);
  const bool is_early = grid.cluster > 1;
  const Index lead = is_early ? kTuning.cluster_lookahead_bytes
                              : resident * step * kTuning.lookahead_percent / 100;
  const auto* const x = static_cast<const std::byte*>(problem.operands[kX].data);
  const auto into_line = static_cast<Index>(reinterpret_cast<std::uintptr_t>(x) % kLineBytes);
  const Index distance = round_up<Index>(lead + interleaved + kLineBytes, kLineBytes) - into_line;
  if (distance >= bytes) return {};
  return {x + distance, (bytes - distance) / kPackBytes * kPackBytes, step, is_early};
}

}  // namespace normkit::cuda
