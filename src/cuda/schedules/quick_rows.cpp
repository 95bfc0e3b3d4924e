// Finds the rows that kernels/quick_rows.cu takes. It gives a row the bits that the other kernels
// do, so the batch may choose.
#include <algorithm>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

constexpr Index kMaxPacks = 8;

}  // namespace

bool suits_quick_rows(const Problem& problem) {
  const Index width = kPackBytes / problem.element_bytes(kX);
  const Index packs = problem.length / width;
  // A row has at least a warp, so short ones must be few.
  const Index places = problem.groups * std::max<Index>(packs, 4 * kWarp);
  const bool may_be_many = packs >= kTuning.min_packs_of_many_quick_rows && !problem.has(kResidual);
  if (problem.groups > kMaxDividend || (places > kTuning.max_quick_packs && !may_be_many) ||
      (packs < kWarp && problem.groups > kTuning.max_short_quick_rows))
    return false;
  const DType dtype = problem.operands[kX].dtype;
  const Rule& rule = problem.rule;
  const auto is_native = [&](int role) {
    return !problem.has(role) || (problem.operands[role].dtype == dtype &&
                                  lies_in_packs(problem, role, problem.reduced(), width) &&
                                  std::abs(problem.kept()[0].stride[role]) <= kMaxDividend);
  };
  const auto is_common = [&](int role) {
    return !problem.has(role) || problem.groups == 1 || problem.kept()[0].stride[role] == 0;
  };
  const bool has_formula =
      rule.statistic == Statistic::moments
          ? rule.divisor == Divisor::eps_under_root && !problem.epilogue.has_offset()
          : rule.statistic == Statistic::l2_norm && !problem.has(kBias);
  return has_formula && dtype != DType::float64 && problem.kept_rank == 1 &&
         problem.reduced_rank == 1 && !problem.has_columns() && problem.has(kY) &&
         !problem.has_report() && !problem.epilogue.has_activation() &&
         problem.length <= kMaxQuickTeam * kMaxPacks * width && is_common(kWeight) &&
         is_common(kBias) &&
         std::ranges::all_of(std::array{kX, kY, kWeight, kBias, kAddend, kResidual}, is_native);
}

QuickRowPlan plan_quick_rows(const Problem& problem, const DeviceProperties& device) {
  const Index packs = problem.length * problem.element_bytes(kX) / kPackBytes;
  const Index enough_threads = device.multiprocessors * kTuning.quick_threads_per_multiprocessor;
  const Index most = packs <= kTuning.max_packs_of_lone_warp ? kMaxPacks : kMaxPacks / 2;
  Index each = 2;
  while (packs > each * kMaxQuickTeam ||
         (each < most && packs > each * kWarp && problem.groups * packs > each * enough_threads))
    each *= 2;
  const auto team = static_cast<int>(ceil_div(packs, each * kWarp) * kWarp);
  const auto rows_of = [&](int role) -> QuickRowPlan::Rows {
    return {problem.operands[role].data, static_cast<int>(problem.kept()[0].stride[role])};
  };
  const Index warps =
      std::clamp<Index>(problem.groups / device.multiprocessors, 1, kTuning.register_block / kWarp);
  return {
      .x = rows_of(problem.has(kResidual) ? kAddend : kX),
      .y = rows_of(kY),
      .residual = rows_of(kResidual),
      .sum = rows_of(kX),
      .weight = problem.operands[kWeight].data,
      .bias = problem.operands[kBias].data,
      .rows = static_cast<int>(problem.groups),
      .length = static_cast<int>(problem.length),
      .packs_per_thread = static_cast<int>(each),
      .team = team,
      .rows_per_block = team > kWarp ? 1 : static_cast<int>(warps),
      .prefetched_rows = static_cast<int>(device.has_hopper_features ? enough_threads / team : 0),
      .inverse_length = 1 / static_cast<float>(problem.length),
      .has_offset = problem.epilogue.has_offset(),
      .rule = problem.rule};
}

}  // namespace normkit::cuda
