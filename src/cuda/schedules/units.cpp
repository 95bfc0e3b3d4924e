// The shapes of the kernels that keep rows with neighbours in registers.
#include <algorithm>
#include <bit>
#include <utility>

#include "core/fail.hpp"
#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

template <class Norm>
bool is_packed(const Norm& problem, int role) {
  const bool is_wide = problem.operands[role].dtype == DType::float64;
  if (role != kValues && is_wide != (problem.dtype() == DType::float64)) return false;
  if ((role == kCos || role == kSin) &&
      problem.neighbours.position_stride[role - kCos] * problem.element_bytes(role) % kPackBytes !=
          0)
    return false;
  return lies_in_packs(problem, role, problem.reduced(), kUnit);
}

template <class Norm>
bool has_own_rows(const Norm& problem, int role) {
  return std::all_of(problem.axes.begin(), problem.axes.begin() + problem.kept_rank,
                     [&](const auto& axis) { return axis.size == 1 || axis.stride[role] != 0; });
}

/// Those that a kernel moves a unit at a time.
template <class Norm>
std::uint32_t roles_in_units(const Norm& problem, const UnitPlan& plan) {
  std::uint32_t roles =
      ~bit_of(kMean, kVariance, kRstd, kPositions, kValues, kScales, kGivenScale, kDweight, kDbias);
  if constexpr (std::is_same_v<Norm, Gradients>) {
    for (const int role : {kDxScale, kDyScale, kDyShift}) {
      if (!problem.is_whole(role)) roles &= ~bit_of(role);
    }
  }
  return plan.roles & roles;
}

template <class Norm>
bool has_form(const Norm& problem, const UnitPlan& plan, const RowForm& form, DType dtype) {
  const bool centres = problem.rule.centres();
  if ((plan.roles & form.needs) != form.needs || (plan.roles & ~form.roles()) != 0 ||
      form.kind == (centres ? RowForm::Kind::uncentred : RowForm::Kind::centred) ||
      problem.neighbours.scales_x != ((form.gates & bit_of(kXScale)) != 0) ||
      (problem.has(kValues) && problem.neighbours.y_dtype != dtype))
    return false;
  for (const int role : {kXScale, kYScale, kYShift}) {
    const Epilogue& own = problem.neighbours.form(role);
    if ((form.gates & bit_of(role)) != 0 ? own.activation != Activation::silu || own.has_offset()
                                         : own.has_activation())
      return false;
  }
  for (std::uint32_t left = roles_in_units(problem, plan); left != 0; left &= left - 1) {
    const int role = std::countr_zero(left);
    const DType own = problem.operands[role].dtype;
    const bool suits = own == DType::float32
                           ? ((form.wide | form.loose_roles()) & bit_of(role)) != 0
                           : own == dtype && (form.wide & bit_of(role)) == 0;
    if (!suits) return false;
  }
  return true;
}

template <class Norm>
int find_form(const Norm& problem, const UnitPlan& plan) {
  if (!plan.is_quick || (roles_in_units(problem, plan) & ~plan.packed) != 0 ||
      problem.epilogue.has_activation() || problem.rule.statistic == Statistic::l1_norm)
    return -1;
  // A float32 sum has a narrow addend, or that one's gradient.
  const int narrow = problem.has(kAddend) ? kAddend : std::is_same_v<Norm, Fused> ? kX : kDx;
  const DType dtype = problem.operands[narrow].dtype;
  static constexpr auto kForms = row_forms<Norm>();
  for (int i = 0; i < std::ssize(kForms) && size_of(dtype) == 2; ++i) {
    if (has_form(problem, plan, kForms[i], dtype))
      return (2 * i) + (dtype == DType::bfloat16 ? 1 : 0);
  }
  return -1;
}

template <class Norm>
UnitPlan describe_tensors(const Norm& problem, int dy_role = kDy) {
  UnitPlan plan{};
  plan.digits = KeptDigits(problem);
  bool has_digits = true;
  for (int role = 0; role < std::ssize(problem.operands); ++role) {
    if (!problem.has(role)) continue;
    plan.roles |= bit_of(role);
    if (is_packed(problem, role)) plan.packed |= bit_of(role);
    if (problem.operands[role].dtype == DType::float32) plan.wide |= bit_of(role);
    has_digits &= find_rows(problem, role, plan.tensors[role]);
  }
  plan.is_quick = has_digits && problem.dtype() != DType::float64 && problem.length % kUnit == 0 &&
                  problem.neighbours.pairs % kUnit == 0 && is_inline(problem.epilogue) &&
                  std::ranges::all_of(problem.neighbours.forms, is_inline);
  std::uint32_t unpacked =
      (roles_in_units(problem, plan) | (plan.roles & bit_of(kValues))) & ~plan.packed;
  if (dy_role != kDy) unpacked &= ~bit_of(kDy);
  for (const int role : {kWeight, kBias, kXScale, kYScale, kYShift, kDsum, kDy}) {
    if ((unpacked & bit_of(role)) != 0 && problem.reduced()[0].stride[role] == 0)
      unpacked &= ~bit_of(role);
  }
  plan.is_quick &= unpacked == 0;
  plan.streams = has_digits ? ~0U : 0;
  plan.form = dy_role == kDy ? find_form(problem, plan) : -1;
  return plan;
}

/// Leaves those of the `roles` that are worth it. What all rows share is in L2 already, unless they
/// are few.
template <class Norm>
void choose_streams(const Norm& problem, std::uint32_t roles, bool has_few_rows, UnitPlan& plan) {
  for (std::uint32_t left = plan.streams &= plan.roles & roles; left != 0; left &= left - 1) {
    const int role = std::countr_zero(left);
    if (problem.reduced()[0].stride[role] != 1 || !(has_few_rows || has_own_rows(problem, role)))
      plan.streams &= ~bit_of(role);
    if (plan.rows_ahead >= problem.groups) continue;
    const Index ahead = problem.kept().offset(role, plan.rows_ahead) * problem.element_bytes(role);
    plan.tensors[role].ahead = std::abs(ahead) < kMaxDividend ? static_cast<int>(ahead) : 0;
  }
}

}  // namespace

Index max_unit_row(DType dtype) {
  return dtype == DType::float64 ? kMaxBlock * kUnit : kMaxUnitTeam * kMaxUnits * kUnit;
}

UnitPlan plan_fused_rows(const Fused& problem, const DeviceProperties& device) {
  UnitPlan plan = describe_tensors(problem);
  if (problem.only_quantizes) plan.form = -1;
  const Index units = ceil_div<Index>(problem.length, kUnit);
  const int small_team = units <= Index{kMaxUnits} * kWarp
                             ? team_of_at_least(ceil_div<Index>(units, kMaxUnits))
                             : static_cast<int>(ceil_div<Index>(units, kMaxUnits * kWarp)) * kWarp;
  // Few rows are all latency. Lanes trade their units in fours, and a block's must be neighbours.
  const Index block = problem.neighbours.block;
  const int least_team = block < problem.length ? std::max(static_cast<int>(block) / kUnit, 4) : 4;
  const bool are_few =
      units <= kMaxBlock && problem.groups * units <= device.multiprocessors * Index{kMaxBlock};
  const bool takes_one =
      problem.dtype() == DType::float64 || (plan.form >= 0 && (small_team < least_team || are_few));
  plan.units = takes_one ? 1 : kMaxUnits;
  plan.team = takes_one ? team_of_at_least(units) : std::max(small_team, least_team);
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(kTuning.unit_block);
  plan.blocks = ceil_div<Index>(problem.groups, plan.block / plan.team);
  if (problem.neighbours.pairs != 0)
    plan.shared_bytes = Index{plan.block} * plan.units * kUnit *
                        std::max<Index>(problem.element_bytes(kX), sizeof(float));

  const Index resident =
      device.multiprocessors *
      std::max(resident_unit_threads(plan.units, plan.is_quick, plan.form) / plan.team, 1);
  plan.rows_ahead = problem.groups <= resident ? problem.groups : std::max<Index>(resident / 2, 1);
  choose_streams(problem,
                 bit_of(problem.has(kResidual) ? kAddend : kX, kResidual, kXScale, kYScale, kYShift,
                        kWeight, kBias),
                 problem.groups <= device.multiprocessors, plan);
  return plan;
}

std::optional<UnitPlan> plan_fused_gradient_rows(Gradients& problem, int dy_role,
                                                 const DeviceProperties& device) {
  const bool is_wide = problem.dtype() == DType::float64;
  const Index units = ceil_div<Index>(problem.length, kUnit);

  const auto is_own_sum = [&](int role) {
    return problem.has(role) && (role < kDxScale || is_summed(problem, role));
  };
  const auto is_shared = [&](const Axis<kGradientRoles>& axis) {
    return std::ranges::none_of(
        kSummedRoles, [&](int role) { return is_own_sum(role) && axis.stride[role] != 0; });
  };
  Index segment = 1;
  for (int i = 0, shared = 0; i < problem.kept_rank; ++i) {
    if (!is_shared(problem.axes[i])) continue;
    segment *= problem.axes[i].size;
    std::rotate(problem.axes.begin() + shared++, problem.axes.begin() + i,
                problem.axes.begin() + i + 1);
  }

  UnitPlan plan = describe_tensors(problem, dy_role);
  const bool is_long = units > Index{2} * kMaxUnitTeam;
  if (is_long) plan.form = -1;
  const Index each = is_wide ? 1 : plan.is_quick && is_long ? kMaxUnits : 2;
  if (units > each * kMaxUnitTeam) return std::nullopt;
  plan.units = static_cast<int>(each);
  plan.team = team_of_at_least(ceil_div(units, each));
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(kTuning.unit_gradient_block);
  plan.dy_role = dy_role;
  plan.segment = segment;
  plan.sum_of.fill(-1);
  for (const int role : kSummedRoles) {
    if (is_own_sum(role)) plan.sum_of.at(role) = static_cast<std::int16_t>(plan.sum_count++);
  }
  plan.shared_bytes =
      Index{plan.sum_count} * plan.block * each * kUnit * number_bytes(problem.dtype());
  const Index segments = problem.groups / segment;
  if (plan.shared_bytes > shared_limit(device)) return std::nullopt;

  const Index teams = plan.block / plan.team;
  const Index wave =
      device.multiprocessors *
      std::clamp<Index>(device.shared_bytes_per_multiprocessor / (plan.shared_bytes + 4096), 1,
                        kMaxUnitTeam / plan.block);
  Index blocks = wave * ceil_div(problem.groups, wave * teams * kMaxRowsPerTeam);
  if (plan.sum_count != 0) blocks = std::min(blocks, max_summing_blocks(problem, device));
  const Index pieces =
      std::max({blocks / segments, ceil_div(segment, 2 * teams * kMaxRowsPerTeam), Index{1}});
  plan.piece_rows = round_up(ceil_div(segment, pieces), teams);
  plan.pieces = ceil_div(segment, plan.piece_rows);
  plan.blocks = segments * plan.pieces;
  plan.rows_ahead = teams;
  choose_streams(problem, bit_of(kX, dy_role, kDsum, kAddend, kXScale, kYScale), false, plan);
  return plan;
}

std::string describe_units(const UnitPlan& plan) {
  return join(describe_grid({plan.blocks, plan.block}),
              plan.form >= 0 ? ", compiled for these neighbours" : "");
}

}  // namespace normkit::cuda
