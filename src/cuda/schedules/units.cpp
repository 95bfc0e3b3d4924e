// The shapes of the kernels that keep rows with neighbours in registers.
#include <algorithm>

#include "cuda/schedules.hpp"
#include "cuda/schedules/knob.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// A thread's sums for the parameters are chains of this many terms at most.
constexpr Index kMaxRowsPerTeam = 128;
/// With fewer, the blocks' sums would be a large part of the traffic.
constexpr Index kMinRowsPerBlock = 8;

int team_of_at_least(Index threads) {
  return static_cast<int>(threads <= kWarp ? ceil_to_power_of_two(threads)
                                           : round_up<Index>(threads, kWarp));
}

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

template <class Norm>
UnitPlan describe_tensors(const Norm& problem, int dy_role = kDy) {
  UnitPlan plan{};
  for (int role = 0; role < std::ssize(problem.operands); ++role) {
    if (!problem.has(role)) continue;
    plan.roles |= bit_of(role);
    if (is_packed(problem, role)) plan.packed |= bit_of(role);
  }
  plan.has_digits = KeptDigits::suit(problem);
  plan.digits = KeptDigits(problem);
  const auto is_inline = [](const Epilogue& form) {
    return !form.has_activation() || form.activation == kInlinedActivation ||
           is_ramp(form.activation);
  };
  plan.is_quick = plan.has_digits && problem.dtype() != DType::float64 &&
                  problem.length % kUnit == 0 && problem.neighbours.pairs % kUnit == 0 &&
                  is_inline(problem.epilogue) &&
                  std::ranges::all_of(problem.neighbours.forms, is_inline);
  for (const int role : {kX, kY, kAddend, kResidual, kValues, kDx, kDresidual, kCos, kSin})
    plan.is_quick &= (plan.roles & ~plan.packed & bit_of(role)) == 0;
  for (const int role : {kWeight, kBias, kXScale, kYScale, kYShift, kDsum, Role(dy_role)}) {
    if ((plan.roles & ~plan.packed & bit_of(role)) != 0)
      plan.is_quick &= problem.reduced()[0].stride[role] == 0;
  }
  return plan;
}

/// What all rows share is in L2 already, unless they are few.
template <class Norm>
void add_streams(const Norm& problem, std::initializer_list<int> roles, bool has_few_rows,
                 UnitPlan& plan) {
  for (const int role : roles) {
    if (problem.has(role) && problem.reduced()[0].stride[role] == 1 &&
        (has_few_rows || has_own_rows(problem, role)) &&
        plan.stream_count < std::ssize(plan.streams))
      plan.streams.at(plan.stream_count++) = static_cast<std::uint8_t>(role);
  }
}

bool is_lean(const Fused& problem, const UnitPlan& plan) {
  const auto is_native = [&](int role) {
    return !problem.has(role) ||
           ((plan.packed & bit_of(role)) != 0 &&
            (role == kValues || problem.operands[role].dtype == problem.dtype()));
  };
  return plan.units == kMaxUnits && plan.is_quick && problem.element_bytes(kX) == 2 &&
         (plan.roles & ~kLeanRoles) == 0 && !problem.only_quantizes &&
         problem.neighbours.pairs == 0 && problem.rule.statistic == Statistic::l2_norm &&
         !problem.epilogue.has_activation() && problem.neighbours.y_dtype == problem.dtype() &&
         knob("K_LEAN", 1) != 0 &&
         std::ranges::all_of(std::array{kX, kY, kWeight, kAddend, kResidual, kValues}, is_native);
}

}  // namespace

Index max_unit_row(DType dtype) {
  return dtype == DType::float64 ? kMaxBlock * kUnit : kMaxUnitTeam * kMaxUnits * kUnit;
}

UnitPlan plan_fused_rows(const Fused& problem, const DeviceProperties& device) {
  UnitPlan plan = describe_tensors(problem);
  const Index units = ceil_div<Index>(problem.length, kUnit);
  const int small_team = units <= Index{kMaxUnits} * kWarp
                             ? team_of_at_least(ceil_div<Index>(units, kMaxUnits))
                             : static_cast<int>(ceil_div<Index>(units, kMaxUnits * kWarp)) * kWarp;
  // Few rows are all latency. Lanes trade their units in fours, and a block's must be neighbours.
  const Index block = problem.neighbours.block;
  const int least_team = block < problem.length ? std::max(static_cast<int>(block) / kUnit, 4) : 4;
  const bool are_few = units <= kMaxBlock &&
                       problem.groups * units <= device.multiprocessors * knob("K_FEW", kMaxBlock);
  const bool takes_one =
      problem.dtype() == DType::float64 || (plan.is_quick && (small_team < least_team || are_few));
  plan.units = takes_one ? 1 : kMaxUnits;
  plan.team = takes_one ? team_of_at_least(units) : std::max(small_team, least_team);
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(kTuning.unit_block);
  plan.blocks = ceil_div<Index>(problem.groups, plan.block / plan.team);
  if (problem.neighbours.pairs != 0)
    plan.shared_bytes = Index{plan.block} * plan.units * kUnit *
                        std::max<Index>(problem.element_bytes(kX), sizeof(float));
  plan.is_lean = is_lean(problem, plan);

  const Index resident =
      device.multiprocessors *
      std::max(resident_unit_threads(plan.units, plan.is_quick, plan.is_lean) / plan.team, 1);
  plan.rows_ahead =
      problem.groups <= resident ? 0 : std::max<Index>(resident * knob("K_AHEAD", 0.5), 1);
  add_streams(
      problem,
      {problem.has(kResidual) ? kAddend : kX, kResidual, kXScale, kYScale, kYShift, kWeight, kBias},
      problem.groups <= device.multiprocessors, plan);
  if (knob("K_AHEAD", 0.5) == 0) plan.stream_count = plan.rows_ahead = 0;
  return plan;
}

std::optional<UnitPlan> plan_fused_gradient_rows(Gradients& problem, int dy_role,
                                                 const DeviceProperties& device) {
  const bool is_wide = problem.dtype() == DType::float64;
  const Index units = ceil_div<Index>(problem.length, kUnit);
  const Index each = is_wide ? 1 : units <= Index{2} * kMaxUnitTeam ? 2 : kMaxUnits;
  if (units > each * kMaxUnitTeam) return std::nullopt;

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
  for (const int role : {kDxScale, kDyScale, kDyShift})
    plan.is_quick &= !problem.is_whole(role) || (plan.packed & bit_of(role)) != 0;
  if (each == kMaxUnits && !plan.is_quick) return std::nullopt;
  plan.units = static_cast<int>(each);
  plan.team = team_of_at_least(ceil_div(units, each));
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(kTuning.unit_gradient_block);
  plan.dy_role = dy_role;
  plan.segment = segment;
  plan.sum_of.fill(-1);
  for (const int role : kSummedRoles) {
    if (is_own_sum(role)) plan.sum_of.at(role) = static_cast<std::int8_t>(plan.sum_count++);
  }
  const Index number_bytes = is_wide ? sizeof(double) : sizeof(float);
  plan.shared_bytes = Index{plan.sum_count} * plan.block * each * kUnit * number_bytes;
  const Index segments = problem.groups / segment;
  const Index block_bytes = plan.sum_count * problem.length * number_bytes;
  const Index affordable =
      std::max(problem.groups * problem.length * problem.element_bytes(kX) / 4, Index{1} << 20);
  if (plan.shared_bytes > shared_limit(device) ||
      (segments > 1 && segments * block_bytes > affordable))
    return std::nullopt;

  const Index teams = plan.block / plan.team;
  const Index wave =
      device.multiprocessors *
      std::clamp<Index>(device.shared_bytes_per_multiprocessor / (plan.shared_bytes + 4096), 1,
                        kMaxUnitTeam / plan.block);
  Index blocks = wave * ceil_div(problem.groups, wave * teams * kMaxRowsPerTeam);
  if (plan.sum_count != 0)
    blocks = std::min(blocks,
                      std::max<Index>(problem.groups / kMinRowsPerBlock, device.multiprocessors));
  const Index pieces =
      std::max({blocks / segments, ceil_div(segment, 2 * teams * kMaxRowsPerTeam), Index{1}});
  plan.piece_rows = round_up(ceil_div(segment, pieces), teams);
  plan.pieces = ceil_div(segment, plan.piece_rows);
  plan.blocks = segments * plan.pieces;
  add_streams(problem, {kX, dy_role, kDsum, kAddend, kXScale, kYScale}, false, plan);
  return plan;
}

}  // namespace normkit::cuda
