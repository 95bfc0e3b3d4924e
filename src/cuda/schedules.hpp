// Chooses the kernels for a problem, and their shapes.
#pragma once

#include <algorithm>

#include "cuda/device.hpp"
#include "cuda/plans.hpp"

namespace normkit::cuda {

ShortGroups classify_short_groups(const Problem& problem);

RowPlan plan_rows(const Problem& problem, const DeviceProperties& device);

/// If the plan for `Phase::whole` has pieces that need merging, it is the one that summarizes.
ColumnPlan plan_columns(const Problem& problem, Phase phase, const DeviceProperties& device);

/// For a grid whose blocks go through x from start to end. There is none unless x is dense, and its
/// groups are compact enough to wait in L2.
Lookahead plan_lookahead(const Problem& problem, const Geometry& grid,
                         const DeviceProperties& device);

LrnPlan plan_lrn(const LrnProblem& problem, const DeviceProperties& device);

/// Whether every `width` elements along `line`, some of the layout's axes, are one aligned
/// access.
template <int kOperands>
bool lies_in_packs(const Layout<kOperands>& layout, int operand, AxisSpan<kOperands> line,
                   Index width) {
  if (!layout.has(operand)) return true;
  const Operand& tensor = layout.operands[operand];
  const auto size = static_cast<Index>(size_of(tensor.dtype));
  const Index alignment = std::min<Index>(width * size, kPackBytes);
  const Index extent = line.linear_extent(operand);
  auto bytes = static_cast<Index>(reinterpret_cast<std::uintptr_t>(tensor.data));
  Index covered = 1;
  for (int i = 0; i < layout.kept_rank + layout.reduced_rank; ++i) {
    const Axis<kOperands>& axis = layout.axes[i];
    if (&axis >= line.axes && covered < extent) {
      covered *= axis.size;
    } else {
      bytes |= axis.stride[operand] * size;
    }
  }
  return line[0].stride[operand] == 1 && extent % width == 0 && (bytes & (alignment - 1)) == 0;
}

}  // namespace normkit::cuda
