// Turns each step into launches, and explains them.
#include "core/fail.hpp"
#include "cuda/schedules.hpp"

namespace normkit::cuda {
namespace {

struct Model {
  std::string_view name;
  DeviceProperties properties;
};

constexpr std::array<Model, 4> kModels = {
    {{"h100", {132, 233472, true, kMaxCluster, true, true, 50 << 20, 3'352'000}},
     {"h200", {132, 233472, true, kMaxCluster, true, true, 60 << 20, 4'814'000}},
     {"a100", {108, 167936, false, 1, true, true, 40 << 20, 2'039'000}},
     {"t4", {40, 65536, false, 1, true, true, 4 << 20, 320'000, false}}}};

Explanation::Kernel describe_rows(const Problem& problem, const RowPlan& plan,
                                  const Launch& launch) {
  const bool stores = problem.has(kY) && launch.phase != Phase::summarize;
  const bool is_slow =
      !plan.in_registers && (plan.staging == RowPlan::Transfer::elements ||
                             (stores && plan.affine == Affine::any && plan.tabled_runs == 0 &&
                              !plan.has_plain_parameters));
  return {launch.kernel == Kernel::grid_rows ? "grid_rows"
          : plan.in_registers                ? "register_rows"
          : plan.is_packed                   ? "packed_rows"
                                             : "ragged_rows",
          describe_grid(plan.geometry(problem.groups), launch.phase), 1, is_slow};
}

Explanation::Kernel describe_columns(const Problem& problem, const ColumnPlan& plan, Phase phase) {
  const bool reads_twice = phase == Phase::whole && !plan.is_resident && problem.has(kY) &&
                           problem.rule.statistic != Statistic::given;
  return {"columns", describe_grid(plan.geometry(), phase), reads_twice ? 2 : 1,
          problem.has(kY) && plan.parameters == ColumnPlan::Parameters::any};
}

}  // namespace

std::string describe_grid(const Geometry& grid, Phase phase) {
  return join(phase == Phase::whole       ? ""
              : phase == Phase::summarize ? "summarize, "
                                          : "apply, ",
              grid.blocks, " blocks of ", grid.threads, " threads",
              grid.cluster > 1 ? join(" in clusters of ", grid.cluster) : "");
}

Index transform_bytes(const Problem& problem) {
  return problem.groups / problem.bundle * Index{sizeof(Transform<double>)};
}

Index exchange_bytes(const Problem& problem, const RowPlan& plan) {
  const auto sums = static_cast<Index>(2 * size_of(statistics_dtype(problem.operands[kX].dtype)));
  return problem.groups * kMaxPasses * plan.pieces.count * sums;
}

NormSchedule Scheduler::prepare(const Problem& problem) const {
  NormSchedule schedule;
  const auto add = [&](Kernel kernel, Phase phase = Phase::whole) {
    schedule.launches.at(schedule.launch_count++) = {kernel, phase};
  };
  schedule.short_groups = classify_short_groups(problem);
  if (schedule.short_groups != ShortGroups::none) {
    add(Kernel::short_groups);
    return schedule;
  }
  if (suits_quick_rows(problem)) {
    schedule.quick_rows = plan_quick_rows(problem, device_);
    add(Kernel::quick_rows);
    return schedule;
  }
  const Kernel kernel = problem.has_columns() ? Kernel::columns : Kernel::rows;
  Pieces& pieces = schedule.pieces;
  if (kernel == Kernel::columns) {
    pieces = (schedule.columns[0] = plan_columns(problem, Phase::whole, device_)).pieces;
    if (pieces.need_merging) schedule.columns[1] = plan_columns(problem, Phase::apply, device_);
  } else {
    pieces = (schedule.rows = plan_rows(problem, device_)).pieces;
    if (problem.has(kResidual) && !schedule.rows.fuses_add) add(Kernel::elementwise);
  }
  // A grid that is refused gives way to a split, which then needs its memory.
  if (pieces.need_merging || pieces.share_grid) {
    schedule.workspace_bytes =
        std::max(transform_bytes(problem) +
                     (problem.groups / problem.bundle * pieces.count * Index{sizeof(Partial)}),
                 pieces.share_grid ? exchange_bytes(problem, schedule.rows) : 0);
  }
  if (!pieces.need_merging) {
    add(pieces.share_grid ? Kernel::grid_rows : kernel);
    return schedule;
  }
  add(kernel, Phase::summarize);
  add(Kernel::merge_pieces, Phase::summarize);
  if (problem.has(kY)) add(kernel, Phase::apply);
  return schedule;
}

Shaped<LrnPlan> Scheduler::prepare(const LrnProblem& problem) const {
  const LrnPlan plan = plan_lrn(problem, device_);
  const bool copies = plan.kernel == LrnPlan::Kernel::direct &&
                      problem.operands[kX].data == problem.operands[kY].data;
  return {{copies ? problem.groups * problem.length * problem.element_bytes(kX) : 0}, plan};
}

Schedule Scheduler::prepare(const MergeProblem& problem) {
  return {problem.counts_on_host ? problem.length * Index{sizeof(double)} : 0};
}

void Scheduler::describe(const Problem& problem, const NormSchedule& schedule, Kernels& list) {
  for (const Launch& launch : std::span(schedule.launches).first(schedule.launch_count)) {
    switch (launch.kernel) {
      case Kernel::elementwise:
        list.push_back({"elementwise", "the sum", 1});
        break;
      case Kernel::short_groups:
        list.push_back({"short_groups", "several groups to a thread", 1});
        break;
      case Kernel::quick_rows:
        list.push_back({"quick_rows", describe_grid(schedule.quick_rows.geometry()), 1});
        break;
      case Kernel::rows:
      case Kernel::grid_rows:
        list.push_back(describe_rows(problem, schedule.rows, launch));
        break;
      case Kernel::columns:
        list.push_back(describe_columns(problem, schedule.columns_in(launch.phase), launch.phase));
        break;
      case Kernel::merge_pieces:
        list.push_back({"merge_pieces", join(schedule.pieces.count, " for each group"), 0});
        break;
    }
  }
}

void Scheduler::describe(const LrnProblem& /*problem*/, const Shaped<LrnPlan>& schedule,
                         Kernels& list) {
  constexpr std::array kNames = {"lrn_sliding", "lrn_neighbours", "lrn_tiled", "lrn_direct"};
  const LrnPlan& plan = schedule.shape;
  list.push_back({kNames.at(static_cast<int>(plan.kernel)),
                  join("blocks of ", plan.block, " threads"), schedule.workspace_bytes == 0 ? 1 : 2,
                  plan.kernel == LrnPlan::Kernel::direct});
}

void Scheduler::describe(const MergeProblem& /*problem*/, const Schedule& /*schedule*/,
                         Kernels& list) {
  list.push_back({"merge_moments", "a team to a group", 1});
}

const Support& PlanningBackend::support(Device /*device*/) const {
  static constexpr Support kSupport = {.name = "CUDA", .updates_running_statistics = true};
  return kSupport;
}

BackendInfo PlanningBackend::describe() const {
  return {"cuda", {}, "normkit was built without CUDA; build it again with NORMKIT_CUDA=ON"};
}

void PlanningBackend::explain(Plan& plan, const Job& job) const {
  Scheduler scheduler(choose_model(kModels, job).properties);
  explain_with(scheduler, plan, job);
}

}  // namespace normkit::cuda

#ifndef NORMKIT_HAS_CUDA
const normkit::Backend& normkit::cuda_backend() {
  static constexpr struct : cuda::PlanningBackend {
  } kLeftOut{};
  return kLeftOut;
}
#endif
