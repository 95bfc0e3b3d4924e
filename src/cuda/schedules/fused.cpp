// Chooses the kernel for a norm with neighbours.
#include "core/fail.hpp"
#include "cuda/schedules.hpp"
#include "cuda/schedules/knob.hpp"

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
  return is_rows ? rows : tiles;
}

}  // namespace

bool PlanningBackend::quantizes_within(const Fused& problem) const {
  const FusedSchedule::Kernel kernel = choose_kernel(problem);
  if (!problem.has_plain_y()) return kernel != FusedSchedule::Kernel::tiles;
  // Only rows of whole packs are summed by the plain kernels as they are here.
  return kernel == FusedSchedule::Kernel::rows && problem.reduced()[0].stride[kX] == 1 &&
         problem.length > kMaxShortRow &&
         problem.length * problem.element_bytes(kX) % kPackBytes == 0 &&
         !problem.groups_are_interleaved();
}

bool PlanningBackend::prefers_fused(const Problem& problem) const {
  const bool is_rows = problem.reduced_rank == 1 && !problem.groups_are_interleaved();
  if (knob("K_FUSED", 1) == 3)
    return is_rows && problem.has(kY) && problem.length <= 16384 && problem.length % 8 == 0 &&
           problem.element_bytes(kX) == 2;
  return knob("K_FUSED", 1) != 0 && !is_rows && problem.has(kY) &&
         (problem.rule.statistic != Statistic::given || knob("K_FUSED", 1) == 2) &&
         problem.length >= 256 && suits_tiles(problem);
}

FusedSchedule Scheduler::prepare(const Fused& problem) const {
  FusedSchedule schedule;
  schedule.kernel = choose_kernel(problem);
  if (schedule.kernel == FusedSchedule::Kernel::rows)
    schedule.rows = plan_fused_rows(problem, device_);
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
    case FusedSchedule::Kernel::tiles:
      return list.push_back(describe_tiles("tiles", schedule.tiles,
                                           problem.rule.statistic == Statistic::given ? 1 : 2));
    case FusedSchedule::Kernel::careful:
      return list.push_back({"careful", "a team to a group", problem.only_quantizes ? 1 : 4, true});
  }
}

}  // namespace normkit::cuda
