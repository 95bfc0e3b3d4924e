// Chooses the kernels for a backward pass, and their shapes.
#include <algorithm>
#include <optional>

#include "core/careful_gradients.hpp"
#include "core/fail.hpp"
#include "core/lrn_gradients.hpp"
#include "cuda/schedules.hpp"

namespace normkit::cuda {
namespace {

constexpr Index kResidentThreads = 512;

/// Rows of a narrow type that all have the same parameters, and whose dy is that of a plain store.
bool has_plain_rows(const Gradients& problem) {
  const auto is_common = [&](int role) {
    const auto varies = [&](const Axis<kGradientRoles>& axis) { return axis.stride[role] != 0; };
    return !problem.has(role) ||
           (problem.reduced()[0].stride[role] != 0 &&
            std::none_of(problem.axes.begin(), problem.axes.begin() + problem.kept_rank, varies));
  };
  return !problem.has_neighbours && problem.dtype() != DType::float64 &&
         !problem.epilogue.has_activation() && problem.operands[kDy].dtype == problem.dtype() &&
         std::ranges::all_of(std::array{kWeight, kDweight, kDbias}, is_common);
}

std::optional<GradientRowPlan> plan_gradient_rows(const Gradients& problem, int dy_role,
                                                  const DeviceProperties& device) {
  // A row's number may run a grid's worth past the last.
  if (!has_plain_rows(problem) || problem.groups > kMaxDividend / 2) return std::nullopt;
  const Index width = kPackBytes / static_cast<Index>(size_of(problem.dtype()));
  const bool has_uniform_dy = problem.reduced()[0].stride[dy_role] == 0;
  for (const int role : std::array<int, 4>{kX, has_uniform_dy ? kX : dy_role, kDx, kDsum}) {
    if (!lies_in_packs(problem, role, problem.reduced(), width)) return std::nullopt;
  }
  const std::array<int, GradientRowPlan::kStreams> roles = {kX, dy_role, kDsum, kDx};
  std::array<RowTensor, GradientRowPlan::kStreams> tensors{};
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (!find_rows(problem, roles[i], tensors[i])) return std::nullopt;
  }
  const auto team_for = [&](Index elements) {
    return team_of_at_least(ceil_div(problem.length, elements));
  };
  // Whichever leaves fewer places empty.
  constexpr Index kFew = kGradientElements;
  constexpr Index kMany = kFew * 3 / 2;
  const bool takes_many =
      team_for(kFew) > kMaxGradientTeam || team_for(kMany) * kMany < team_for(kFew) * kFew;
  const bool takes_most =
      team_for(kMany) > kMaxGradientTeam && !problem.has(kDbias) && problem.element_bytes(kX) == 2;
  const Index elements = takes_most ? 2 * kFew : takes_many ? kMany : kFew;
  const Index team = team_for(elements);
  const Index block = team > kWarp ? team : 128;
  const Index streams = problem.has(kDsum) ? 3 : 2;
  const Index shared_bytes = kGradientBuffers * block * (elements / width) * streams * kPackBytes;
  const Index resident = std::max<Index>(kResidentThreads / block, 1);
  if (team > kMaxGradientTeam || shared_bytes > shared_limit(device)) return std::nullopt;

  const Index turns = ceil_div(problem.groups, block / team);
  const Index wave =
      std::min(resident, shared_limit(device) / shared_bytes) * device.multiprocessors;
  Index blocks = std::min(turns, wave * ceil_div(turns, wave * kMaxRowsPerTeam));
  if (problem.has_parameter_gradients())
    blocks = std::min(blocks, max_summing_blocks(problem, device));
  return GradientRowPlan{.tensors = tensors,
                         .digits = KeptDigits(problem),
                         .packs_per_thread = static_cast<int>(elements / width),
                         .team = static_cast<int>(team),
                         .block = static_cast<int>(block),
                         .streams = static_cast<int>(streams),
                         .has_uniform_dy = has_uniform_dy,
                         .blocks = blocks,
                         .shared_bytes = shared_bytes};
}

class Planner {
  using Kernel = GradientSchedule::Kernel;
  using Source = SumPlan::Source;

 public:
  Planner(const Gradients& problem, const DeviceProperties& device, GradientSchedule& schedule)
      : problem_(problem),
        device_(device),
        schedule_(schedule),
        number_bytes_(number_bytes(problem.dtype())) {}

  void plan() {
    if (problem_.groups * problem_.length == 0) {
      const bool has_group_sums = problem_.has(kGSum) || problem_.has(kGxSum);
      schedule_.kernel = has_group_sums ? Kernel::careful : Kernel::none;
      return sum_elements();
    }
    const bool is_bare = !problem_.has_neighbours && !problem_.epilogue.has_activation() &&
                         !problem_.has(kWeight) && !problem_.has(kDsum) &&
                         !problem_.has_parameter_gradients() &&
                         problem_.operands[kDy].dtype == problem_.dtype();
    if (is_bare && !problem_.rule.centres() && problem_.reduced_rank == 1 &&
        problem_.length <= kMaxShortGradient && KeptDigits::suit(problem_)) {
      schedule_.kernel = Kernel::short_groups;
      return;
    }
    // Only the careful path leaves a lone tiny element's x̂ at exactly 0.
    if (problem_.length == 1 && problem_.rule.statistic == Statistic::moments)
      return plan_carefully();
    if (problem_.has(kDx) && problem_.neighbours.pairs == 0 &&
        plan_transposition(copy_of(problem_, kDy, kDx)))
      copy_dy();
    const bool needs_rows = problem_.has(kXScale) || problem_.neighbours.pairs != 0 ||
                            problem_.has(kDresidual) ||
                            (problem_.has(kDx) && problem_.operands[kDx].dtype != problem_.dtype());
    // Parameters that are constant along a row, as InstanceNorm's are, are better summed by cell.
    const auto ignores_row = [&](int role) {
      return problem_.has(role) && problem_.reduced()[0].stride[role] == 0;
    };
    const bool has_cells =
        std::ranges::any_of(std::array{kWeight, kDweight, kDbias}, ignores_row) &&
        !problem_.has_neighbours && !problem_.has(kDsum);
    const bool is_rows = problem_.reduced_rank == 1 &&
                         problem_.rule.statistic != Statistic::given &&
                         (needs_rows || (!problem_.groups_are_interleaved() && !has_cells));
    if (is_rows && (plan_plain_rows() || plan_rows())) return;
    needs_rows ? plan_carefully() : plan_tiles();
  }

 private:
  void copy_dy() {
    schedule_.copy_of_dy = copy_of(problem_, kDy, kDx);
    dy_role_ = kDx;
  }

  void plan_carefully() {
    schedule_.kernel = Kernel::careful;
    schedule_.copy_of_dy.reset();
    sum_elements();
  }

  void reserve(Index bytes) {
    if (schedule_.sums.count != 0) schedule_.workspace_bytes = schedule_.sums_offset + bytes;
  }

  /// Σdy, if it is kept, and then Σdy·x̂, of each element of a group, from each of some blocks.
  void sum_partials(Index blocks, bool keeps_plain_sums) {
    const Index plain = keeps_plain_sums ? blocks * problem_.length : 0;
    schedule_.sums.source = Source::partials;
    SumTable table = {.parts = blocks, .part_stride = problem_.length};
    table.strides[problem_.kept_rank] = 1;
    for (const int role : {kDweight, kDbias}) {
      if (problem_.has(role))
        add_summed_output(problem_, role, &table, role == kDweight ? plain : 0, schedule_.sums);
    }
    reserve((plain + (blocks * problem_.length)) * number_bytes_);
  }

  void sum_elements() {
    schedule_.sums.source = Source::elements;
    for (const int role : kSummedRoles) {
      if (schedule_.kernel == Kernel::tiles ? problem_.has(role) : is_summed(problem_, role))
        add_summed_output(problem_, role, nullptr, 0, schedule_.sums);
    }
    reserve(problem_.groups * static_cast<Index>(number_bytes_ == 8
                                                     ? sizeof(WideCoefficients<double>)
                                                     : sizeof(WideCoefficients<float>)));
  }

  bool plan_plain_rows() {
    const std::optional plan = plan_gradient_rows(problem_, dy_role_, device_);
    if (!plan) return false;
    schedule_.kernel = Kernel::plain_rows;
    schedule_.plain_rows = *plan;
    sum_partials(plan->blocks, problem_.has(kDbias));
    return true;
  }

  bool plan_rows() {
    Gradients& problem = schedule_.reordered.emplace(problem_);
    const std::optional plan = plan_fused_gradient_rows(problem, dy_role_, device_);
    if (!plan) {
      schedule_.reordered.reset();
      return false;
    }
    schedule_.kernel = Kernel::rows;
    schedule_.rows = *plan;
    schedule_.sums.source = Source::partials;
    SumTable table = {.parts = plan->pieces, .part_stride = problem.length};
    table.strides[problem.kept_rank] = 1;
    Index rows = 1;
    for (int i = 0; i < problem.kept_rank; rows *= problem.axes[i++].size)
      table.strides[i] = rows / plan->segment * plan->pieces * problem.length;
    for (const int role : kSummedRoles) {
      if (const int sum = plan->sum_of.at(role); sum >= 0)
        add_summed_output(problem, role, &table, sum * plan->blocks * problem.length,
                          schedule_.sums);
    }
    reserve(plan->sum_count * plan->blocks * problem.length * number_bytes_);
    return true;
  }

  void plan_tiles() {
    schedule_.kernel = Kernel::tiles;
    // Tiles take no tensor that is narrower than x.
    if (problem_.has(kDx) && problem_.element_bytes(kDy) == 2 && problem_.dtype() == DType::float32)
      copy_dy();
    const TilePlan& plan = schedule_.tiles = cuda::plan_tiles(problem_, dy_role_, device_);
    SumPlan& sums = schedule_.sums;
    sums.mended_groups = ceil_div<Index>(problem_.groups, ceil_div(device_.multiprocessors, 2));
    sums.mending_blocks = static_cast<int>(ceil_div(problem_.groups, sums.mended_groups));
    sums.groups_of_tile = plan.groups;
    sums.marks_of_tile = plan.pieces.divisor;
    schedule_.marks_offset = tile_exchange_bytes(plan, problem_.dtype());
    schedule_.workspace_bytes = schedule_.sums_offset =
        round_up<Index>(schedule_.marks_offset + (plan.tiles * plan.pieces.divisor), kLineBytes);
    if (plan.parameters == TilePlan::Parameters::by_element || plan.streams_weight)
      return sum_elements();
    if (plan.parameters == TilePlan::Parameters::by_line) return sum_partials(plan.bands, true);

    SumTable table;
    Index entries = Index{2} * plan.group_cells.divisor;
    if (plan.group_cells.divisor > 1) table.strides.at(plan.cell_axis) = 2;
    for (int i = 0; i < problem_.kept_rank; entries *= problem_.axes[i++].size)
      table.strides.at(i) = entries;
    entries = 2 * plan.tabled_groups * plan.group_cells.divisor;
    table.outermost_size = entries / table.strides.at(problem_.kept_rank - 1);
    // Without a scale, a cell's sums are just the terms.
    sums.source = problem_.has(kYScale) ? Source::cells : Source::partials;
    for (const int role : kSummedRoles) {
      if (problem_.has(role) && (role != kDyShift || !plan.streams_shift))
        add_summed_output(problem_, role, &table,
                          role == kDweight && !problem_.has(kYScale) ? 1 : 0, sums);
    }
    reserve(entries * number_bytes_);
  }

  const Gradients& problem_;
  const DeviceProperties& device_;
  GradientSchedule& schedule_;
  Index number_bytes_;
  int dy_role_ = kDy;
};

}  // namespace

GradientSchedule Scheduler::prepare(const Gradients& problem) const {
  GradientSchedule schedule;
  Planner(problem, device_, schedule).plan();
  find_plain_sums(problem, schedule.sums);
  return schedule;
}

void Scheduler::describe(const Gradients& problem, const GradientSchedule& schedule,
                         Kernels& list) {
  using enum GradientSchedule::Kernel;
  if (const auto& copy = schedule.copy_of_dy) describe(*copy, prepare(*copy), list);
  const UnitPlan& units = schedule.rows;
  const bool is_known = problem.has(kRstd) || problem.has(kVariance);
  if (schedule.kernel == plain_rows)
    list.push_back({"gradient_rows",
                    describe_grid({schedule.plain_rows.blocks, schedule.plain_rows.block}), 1});
  if (schedule.kernel == rows)
    list.push_back(
        {"fused_gradient_rows", describe_units(units), 1, (units.packed & bit_of(kX)) == 0});
  if (schedule.kernel == tiles) {
    const bool sums = problem.rule.statistic != Statistic::given || schedule.tiles.exchanges ||
                      problem.has_parameter_gradients();
    list.push_back(describe_tiles("gradient_tiles", schedule.tiles, !sums ? 1 : is_known ? 2 : 3));
  }
  if (schedule.kernel == careful)
    list.push_back({"careful_gradients", "a team to a group", 5, true});
  if (schedule.kernel == short_groups)
    list.push_back({"short_gradients", "several groups to a thread", 1});
  if (schedule.sums.count + schedule.sums.mending_blocks == 0) return;
  const bool reads_tensors =
      schedule.sums.count != 0 && schedule.sums.source == SumPlan::Source::elements;
  list.push_back({"gradient_sums", reads_tensors ? "of the elements" : "of the blocks' sums",
                  reads_tensors ? 1 : 0, reads_tensors});
}

Shaped<LrnGradientPlan> Scheduler::prepare(const LrnGradients& problem) {
  const Index places =
      kLrnGradientBlock * lrn_gradients_per_thread(size_of(problem.operands[kX].dtype));
  const Index halo = 2 * (problem.below + problem.above);
  LrnGradientPlan plan = {.is_careful = 2 * halo > places,
                          .pixels_are_adjacent = problem.groups_are_interleaved(),
                          .pixels = kWarp / 2,
                          .channels = kLrnChunk * kLrnChunk,
                          .inner = {},
                          .cuts = 1};
  if (!plan.is_careful) {
    // The channels round a tile are read and computed twice, so a tile has several times as many.
    const Index wanted = plan.pixels_are_adjacent ? std::max<Index>(8 * halo, 64) : places;
    const Index most = (std::min(wanted + halo, places) - halo) / kLrnChunk * kLrnChunk;
    const Index channels = std::min(
        problem.length,
        round_up<Index>(ceil_div(problem.length, ceil_div(problem.length, most)), kLrnChunk));
    const Index pixels = std::min<Index>(places / (channels + halo), 512);
    plan.channels = static_cast<int>(channels);
    plan.pixels =
        static_cast<int>(plan.pixels_are_adjacent && pixels > 8 ? pixels / 8 * 8 : pixels);
    plan.inner = Divider(plan.pixels_are_adjacent ? plan.pixels : channels + halo);
  }
  plan.cuts = ceil_div<Index>(problem.length, plan.channels);
  return {{}, plan};
}

void Scheduler::describe(const LrnGradients& /*problem*/, const Shaped<LrnGradientPlan>& schedule,
                         Kernels& list) {
  const LrnGradientPlan& plan = schedule.shape;
  list.push_back({"lrn_gradients",
                  join("tiles of ", plan.channels, " channels of ", plan.pixels, " pixels"), 1,
                  plan.is_careful});
}

}  // namespace normkit::cuda
