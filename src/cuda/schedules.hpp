// Chooses the kernels for each step, and their shapes. Nothing here needs CUDA or a GPU.
#pragma once

#include <algorithm>

#include <optional>
#include <vector>

#include "core/backend.hpp"
#include "cuda/fused_plans.hpp"

namespace normkit::cuda {

enum class Kernel : std::uint8_t {
  elementwise,
  short_groups,
  quick_rows,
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
  QuickRowPlan quick_rows;
  RowPlan rows;
  std::array<ColumnPlan, 2> columns;  ///< The second is for `Phase::apply`.

  [[nodiscard]] const ColumnPlan& columns_in(Phase phase) const {
    return columns[phase == Phase::apply ? 1 : 0];
  }
};

using CopySchedule = Shaped<std::optional<Transposition>>;

/// For a copy between tensors of one type that are dense along different axes, and those not short.
std::optional<Transposition> plan_transposition(const ElementwiseProblem& copy);

struct FusedSchedule : Schedule {
  enum class Kernel : std::uint8_t { rows, stream, tiles, careful };
  Kernel kernel;
  GivenPlan stream;
  UnitPlan rows;
  TilePlan tiles;
};

struct GradientSchedule : Schedule {
  enum class Kernel : std::uint8_t { none, short_groups, plain_rows, rows, tiles, careful };
  Kernel kernel;
  /// Into dx, where kernels then read it: each reads and writes an element in one thread.
  std::optional<ElementwiseProblem> copy_of_dy;
  /// The step's own with its kept axes in another order, if the kernel wants that.
  std::optional<Gradients> reordered;
  GradientRowPlan plain_rows;
  UnitPlan rows;
  TilePlan tiles;
  SumPlan sums;
  Index marks_offset = 0;
  Index sums_offset = 0;  ///< In the workspace, of what `sums` adds up.

  GradientSchedule() {}  // NOLINT(modernize-use-equals-default): as for Problem.
};

/// The engine of core/backend.hpp, without what runs.
class Scheduler {
 public:
  using Kernels = std::vector<Explanation::Kernel>;

  explicit Scheduler(const DeviceProperties& device) : device_(device) {}

  [[nodiscard]] NormSchedule prepare(const Problem& problem) const;
  [[nodiscard]] Shaped<LrnPlan> prepare(const LrnProblem& problem) const;
  [[nodiscard]] FusedSchedule prepare(const Fused& problem) const;
  [[nodiscard]] GradientSchedule prepare(const Gradients& problem) const;
  static Shaped<LrnGradientPlan> prepare(const LrnGradients& problem);
  static Schedule prepare(const MergeProblem& problem);
  static CopySchedule prepare(const ElementwiseProblem& problem) {
    return {{}, plan_transposition(problem)};
  }

  static void describe(const Problem& problem, const NormSchedule& schedule, Kernels& list);
  static void describe(const LrnProblem& problem, const Shaped<LrnPlan>& schedule, Kernels& list);
  static void describe(const Fused& problem, const FusedSchedule& schedule, Kernels& list);
  static void describe(const Gradients& problem, const GradientSchedule& schedule, Kernels& list);
  static void describe(const LrnGradients& problem, const Shaped<LrnGradientPlan>& schedule,
                       Kernels& list);
  static void describe(const ElementwiseProblem& problem, const CopySchedule& schedule,
                       Kernels& list);
  static void describe(const MergeProblem& problem, const Schedule& schedule, Kernels& list);

 private:
  const DeviceProperties& device_;
};

/// All that a build without CUDA has of the back end.
class PlanningBackend : public Backend {
 public:
  [[nodiscard]] const Support& support(Device device) const override;
  [[nodiscard]] BackendInfo describe() const override;
  [[nodiscard]] bool quantizes_within(const Fused& problem) const override;
  [[nodiscard]] bool prefers_fused(const Problem& problem) const override;
  [[nodiscard]] bool prefers_order_of_y(const Problem& problem) const override;
  void explain(Plan& plan, const Job& job) const override;

 protected:
  ~PlanningBackend() = default;
};

/// In the workspace, the partials of a split come after this many bytes of transforms.
Index transform_bytes(const Problem& problem);
/// What the blocks of a cooperative grid exchange their sums through.
Index exchange_bytes(const Problem& problem, const RowPlan& plan);

ShortGroups classify_short_groups(const Problem& problem);

/// A power of two within a warp, or else whole warps.
inline int team_of_at_least(Index threads) {
  return static_cast<int>(threads <= kWarp ? ceil_to_power_of_two(threads)
                                           : round_up<Index>(threads, kWarp));
}

bool suits_quick_rows(const Problem& problem);
QuickRowPlan plan_quick_rows(const Problem& problem, const DeviceProperties& device);
RowPlan plan_rows(const Problem& problem, const DeviceProperties& device);

/// If the plan for `Phase::whole` has pieces that need merging, it is the one that summarizes.
ColumnPlan plan_columns(const Problem& problem, Phase phase, const DeviceProperties& device);

/// For a grid whose blocks go through x from start to end. There is none unless x is dense, and its
/// groups are compact enough to wait in L2.
Lookahead plan_lookahead(const Problem& problem, const Geometry& grid,
                         const DeviceProperties& device);

LrnPlan plan_lrn(const LrnProblem& problem, const DeviceProperties& device);

/// Of the type in which kernels compute.
constexpr Index number_bytes(DType dtype) { return dtype == DType::float64 ? 8 : 4; }

std::string describe_grid(const Geometry& grid, Phase phase = Phase::whole);

/// For one reduced axis of at most `max_unit_row`.
UnitPlan plan_fused_rows(const Fused& problem, const DeviceProperties& device);
Index max_unit_row(DType dtype);
std::string describe_units(const UnitPlan& plan);
/// A thread's sums for the parameters are chains of this many terms at most.
inline constexpr Index kMaxRowsPerTeam = 128;
/// With fewer than 8 rows each, the blocks' sums would be a large part of the traffic.
inline Index max_summing_blocks(const Gradients& problem, const DeviceProperties& device) {
  return std::max<Index>(problem.groups / 8, device.multiprocessors);
}
/// None if a row or its sums are too long. Puts first the kept axes that all of those
/// ignore.
std::optional<UnitPlan> plan_fused_gradient_rows(Gradients& problem, int dy_role,
                                                 const DeviceProperties& device);

/// Whether it has given statistics, and tensors that are dense and lie alike.
bool suits_stream(const Problem& problem);
bool suits_stream(const Fused& problem);
GivenPlan plan_given(const Fused& problem, const DeviceProperties& device);

/// For any problem without a prologue, a rotation or quantizing. dy is read from `dy_role`.
TilePlan plan_tiles(const Fused& problem, const DeviceProperties& device);
TilePlan plan_tiles(const Gradients& problem, int dy_role, const DeviceProperties& device);
/// Whether tiles would take it in whole packs, with its parameters in registers.
bool suits_tiles(const Problem& problem);
/// Gives a plan fewer blocks, which need no more workspace.
void halve_blocks(TilePlan& plan, DType dtype, const DeviceProperties& device);
Index tile_exchange_bytes(const TilePlan& plan, DType dtype);
/// What comes before the sums that a band's blocks exchange.
inline Index arrival_bytes(const TilePlan& plan) {
  return plan.exchanges ? Index{plan.bands} * kLineBytes : 0;
}
Explanation::Kernel describe_tiles(const char* name, const TilePlan& plan, int passes_if_streamed);

/// Whether an output is there, and is more than one element's term.
bool is_summed(const Gradients& problem, int role);

/// Where the terms of the outputs that are sums lie in a table.
struct SumTable {
  /// For each of the problem's axes, the entries from one index to the next. The table lacks an
  /// axis of 0.
  std::array<Index, kMaxRank + 2> strides{};
  Index outermost_size = 0;  ///< Unless 0, it stands for that of the outermost kept axis.
  Index parts = 1;           ///< One more axis, which every output sums over.
  Index part_stride = 0;
};

/// With no table, every element is a term.
void add_summed_output(const Gradients& problem, int role, const SumTable* table, Index first,
                       SumPlan& plan);

/// Once all outputs have been added.
void find_plain_sums(const Gradients& problem, SumPlan& plan);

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
