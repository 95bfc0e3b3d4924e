// Chooses the kernel for a norm with neighbours.
#include "core/fail.hpp"
#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// This does not depend on whether it quantizes.
FusedSchedule::Kernel choose_kernel(const Fused& problem) {
  using enum FusedSchedule::Kernel;
  const bool fits_rows = problem.reduced_rank == 1 && problem.length != 0 &&
                         problem.length <= max_unit_row(problem.dtype());
  if (problem.has(kXScale) || problem.has(kResidual) || problem.neighbours.pairs != 0 ||
      problem.only_quantizes)
    return fits_rows ? rows : careful;
  const bool is_rows = fits_rows && !problem.groups_are_interleaved() &&
                       problem.rule.statistic != Statistic::given &&
                       problem.running.operands[0].data == nullptr;
  return is_rows ? rows : suits_stream(problem) ? stream : tiles;
}

/// Both kernels give a row the same bits, so the batch may choose between them.
bool prefers_form(const Problem& problem) {
  const auto is_packed = [&](int role) {
    return lies_in_packs(problem, role, problem.reduced(), kUnit);
  };
  const bool is_all_latency =
      problem.groups < kTuning.min_formed_rows && problem.length > kMaxBlock;
  const bool is_all_traffic = problem.groups * problem.length > kTuning.max_formed_elements &&
                              problem.length > kMaxBlock && !problem.has(kResidual) &&
                              !problem.epilogue.has_offset();
  return problem.rule.statistic == Statistic::l2_norm && problem.element_bytes(kX) == 2 &&
         !is_all_traffic && !is_all_latency && problem.length >= kTuning.min_formed_row &&
         problem.length <= kTuning.max_formed_row && !problem.changes_type() &&
         !problem.epilogue.has_activation() && KeptDigits::suit(problem) &&
         std::ranges::all_of(std::array{kX, kY, kWeight, kAddend, kResidual}, is_packed);
}

}  // namespace

bool PlanningBackend::quantizes_within(const Fused& problem) const {
  const FusedSchedule::Kernel kernel = choose_kernel(problem);
  if (!problem.has_plain_y())
    return kernel == FusedSchedule::Kernel::rows || kernel == FusedSchedule::Kernel::careful;
  // Only rows of whole packs are summed by the plain kernels as they are here, and only if no
  // device cuts them into pieces.
  constexpr Index kAlwaysResident = Index{48} << 10;
  return kernel == FusedSchedule::Kernel::rows && problem.reduced()[0].stride[kX] == 1 &&
         problem.length > kMaxShortRow &&
         problem.length * problem.element_bytes(kX) <= kAlwaysResident &&
         problem.length * problem.element_bytes(kX) % kPackBytes == 0 &&
         !problem.groups_are_interleaved();
}

bool PlanningBackend::prefers_fused(const Problem& problem) const {
  if (!problem.has(kY)) return false;
  if (suits_stream(problem)) return true;
  if (problem.reduced_rank == 1 && !problem.groups_are_interleaved())
    return prefers_form(problem) && !suits_quick_rows(problem);
  if (!problem.rule.centres() || problem.length < kTuning.min_tiled_length) return false;
  if (problem.rule.statistic != Statistic::given) {
    const bool is_one_run = problem.reduced().linear_extent(kX) == problem.length;
    if (problem.groups_are_interleaved()
            ? problem.groups > kTuning.max_tiled_columns
            : is_one_run &&
                  problem.length * problem.element_bytes(kX) > kTuning.max_tiled_run_bytes)
      return false;
  }
  return suits_tiles(problem);
}

FusedSchedule Scheduler::prepare(const Fused& problem) const {
  FusedSchedule schedule;
  schedule.kernel = choose_kernel(problem);
  if (schedule.kernel == FusedSchedule::Kernel::rows) {
    schedule.rows = plan_fused_rows(problem, device_);
    if (schedule.rows.shared_bytes > shared_limit(device_))
      schedule.kernel = FusedSchedule::Kernel::careful;
  }
  if (schedule.kernel == FusedSchedule::Kernel::stream)
    schedule.stream = plan_given(problem, device_);
  if (schedule.kernel == FusedSchedule::Kernel::tiles) {
    schedule.tiles = plan_tiles(problem, device_);
    schedule.workspace_bytes = tile_exchange_bytes(schedule.tiles, problem.dtype());
  }
  return schedule;
}

void Scheduler::describe(const Fused& problem, const FusedSchedule& schedule, Kernels& list) {
  const UnitPlan& rows = schedule.rows;
  switch (schedule.kernel) {
    case FusedSchedule::Kernel::rows:
      return list.push_back(
          {"fused_rows", describe_units(rows), 1, (rows.packed & bit_of(kX)) == 0});
    case FusedSchedule::Kernel::stream:
      return list.push_back({"given", describe_grid(schedule.stream.geometry), 1});
    case FusedSchedule::Kernel::tiles:
      return list.push_back(describe_tiles("tiles", schedule.tiles,
                                           problem.rule.statistic == Statistic::given ? 1 : 2));
    case FusedSchedule::Kernel::careful:
      return list.push_back({"careful", "a team to a group", problem.only_quantizes ? 1 : 4, true});
  }
}

}  // namespace normkit::cuda
