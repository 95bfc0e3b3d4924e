// Chooses the kernels for each step, and their shapes. Nothing here needs CUDA or a GPU.
#pragma once

#include <algorithm>

#include <optional>
#include <vector>

#include "core/backend.hpp"
#include "cuda/plans.hpp"

namespace normkit::cuda {

enum class Kernel : std::uint8_t {
  elementwise,
  short_groups,
  rows,
  grid_rows,
  columns,
  merge_pieces
};

struct Launch {
  Kernel kernel;
  Phase phase = Phase::whole;
};

struct Schedule {
  Index workspace_bytes = 0;
};

template <class Shape>
struct Shaped : Schedule {
  Shape shape;
};

struct NormSchedule : Schedule {
  std::array<Launch, 4> launches;
  int launch_count = 0;
  Pieces pieces;
  ShortGroups short_groups;
  RowPlan rows;
  std::array<ColumnPlan, 2> columns;  ///< The second is for `Phase::apply`.

  [[nodiscard]] const ColumnPlan& columns_in(Phase phase) const {
    return columns[phase == Phase::apply ? 1 : 0];
  }
};

/// The engine of core/backend.hpp, without what runs.
class Scheduler {
 public:
  using Kernels = std::vector<Explanation::Kernel>;

  explicit Scheduler(const DeviceProperties& device) : device_(device) {}

  [[nodiscard]] NormSchedule prepare(const Problem& problem) const;
  [[nodiscard]] Shaped<LrnPlan> prepare(const LrnProblem& problem) const;
  [[nodiscard]] Shaped<GradientRowPlan> prepare(const Gradients& problem) const;
  static Shaped<SweepPlan> prepare(const Sweep& sweep);
  static Schedule prepare(const MergeProblem& problem);
  static Schedule prepare(const ElementwiseProblem& /*problem*/) { return {}; }
  static Schedule prepare(const Finish& /*finish*/) { return {}; }
  static Schedule prepare(const Mend& /*mend*/) { return {}; }
  static Schedule prepare(const LrnGradients& /*problem*/) { return {}; }

  static void describe(const Problem& problem, const NormSchedule& schedule, Kernels& list);
  static void describe(const LrnProblem& problem, const Shaped<LrnPlan>& schedule, Kernels& list);
  static void describe(const Gradients& problem, const Shaped<GradientRowPlan>& schedule,
                       Kernels& list);
  static void describe(const Sweep& sweep, const Shaped<SweepPlan>& schedule, Kernels& list);
  static void describe(const Step& step, const Schedule& schedule, Kernels& list);

 private:
  const DeviceProperties& device_;
};

/// All that a build without CUDA has of the back end.
class PlanningBackend : public Backend {
 public:
  [[nodiscard]] const Support& support(Device device) const override;
  [[nodiscard]] BackendInfo describe() const override;
  [[nodiscard]] bool fuses(const Gradients& problem) const override;
  [[nodiscard]] Index piece_length(const Sweep& sweep) const override;
  void explain(Plan& plan, const Job& job) const override;

 protected:
  ~PlanningBackend() = default;
};

/// In the workspace, the partials of a split come after this many bytes of transforms.
Index transform_bytes(const Problem& problem);
/// What the blocks of a cooperative grid exchange their sums through.
Index exchange_bytes(const Problem& problem, const RowPlan& plan);

ShortGroups classify_short_groups(const Problem& problem);

RowPlan plan_rows(const Problem& problem, const DeviceProperties& device);

/// If the plan for `Phase::whole` has pieces that need merging, it is the one that summarizes.
ColumnPlan plan_columns(const Problem& problem, Phase phase, const DeviceProperties& device);

/// For a grid whose blocks go through x from start to end. There is none unless x is dense, and its
/// groups are compact enough to wait in L2.
Lookahead plan_lookahead(const Problem& problem, const Geometry& grid,
                         const DeviceProperties& device);

LrnPlan plan_lrn(const LrnProblem& problem, const DeviceProperties& device);

/// None if the rows don't suit the fused kernel, which does not depend on the device.
std::optional<GradientRowPlan> plan_gradient_rows(const Gradients& problem, int multiprocessors);
SweepPlan plan_sweep(const Sweep& sweep);
Index sweep_piece_length(const Sweep& sweep);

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
