// The operators that reduce each group to a statistic and then transform its elements, and their
// gradients. Both become one layout of their tensors, a rule and an epilogue.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/grouping.hpp"
#include "ops/lowering.hpp"

namespace normkit {
namespace {

bool has_given_statistics(const Arguments& arguments) {
  return arguments.has(kMean) && !arguments.op.find(kMean)->is_output();
}

/// Admits one tensor, and returns the axes of x that it has.
std::uint32_t admit(Call& call, const Grouping& grouping, const Arguments& arguments,
                    const Argument& x, Role role, const Argument& tensor) {
  const Extent extent = kRoles[role].extent;
  if (extent == Extent::whole) {
    const DType dtype =
        role == kY || role == kDy ? dtype_of_y(call.operation(), arguments) : x.dtype;
    if (tensor.dtype != dtype)
      call.refuse_dtype(tensor, dtype, ", as ", dtype == x.dtype ? x.name : "dtype", " is");
    call.require_same_shape(tensor, x);
    call.admit(tensor, /*replaces=*/!arguments.op.is_gradient());
    return grouping.all_axes();
  }
  if (extent == Extent::statistic && tensor.is_output) {
    call.require_statistics_output(tensor);
  } else if (extent == Extent::statistic || tensor.is_output) {
    call.require_float(tensor);
  } else if (tensor.dtype != x.dtype && tensor.dtype != DType::float32) {
    call.refuse_dtype(tensor, x.dtype, ", as x is",
                      x.dtype == DType::float32 ? "" : ", or float32");
  }
  const std::uint32_t axes = extent == Extent::statistic ? grouping.axes_of_statistic(tensor)
                                                         : grouping.axes_of_parameter(tensor);
  call.admit(tensor);
  return axes;
}

/// The axis of grouped channels becomes a kept axis of groups, and a reduced one of a group's
/// channels.
template <int kOperands>
void split_channels(Index channel_groups, AxisTable<kOperands>& table) {
  Axis<kOperands>& groups = table.axes[Grouping::kChannelAxis];
  Axis<kOperands>& within = table.axes[table.rank];
  within = {groups.size / channel_groups, {}};
  groups.size = channel_groups;
  for (int role = 0; role < kOperands; ++role) {
    if (kRoles[role].extent == Extent::statistic) continue;
    within.stride[role] = groups.stride[role];
    groups.stride[role] *= within.size;
  }
  table.reduced_mask |= 1U << table.rank++;
}

/// Admits every tensor, and lays those that the kernels know along x's axes.
template <int kOperands>
AxisTable<kOperands> lay_out(Call& call, const Arguments& arguments, Layout<kOperands>& layout) {
  const Operator& op = arguments.op;
  const Grouping grouping(call.operation(), arguments);
  if (op.groups == Groups::of_the_batch && arguments.has(kMean) != arguments.has(kVariance)) {
    call.refuse(
        arguments.has(kMean) ? "mean is given without variance" : "variance is given without mean",
        ", but they must be given together, or neither for the batch's own");
  }
  const Argument x(op.lead(), arguments);
  AxisTable<kOperands> table(grouping.shape(), grouping.reduced_axes());
  for (const Parameter& parameter : op.tensors) {
    Role role = parameter.role;
    if (!arguments.has(role)) continue;
    const Argument tensor(parameter, arguments);
    std::uint32_t axes = &parameter == &op.lead()
                             ? grouping.all_axes()
                             : admit(call, grouping, arguments, x, role, tensor);
    if (role == kUsedMean || role == kUsedVariance) {
      if (arguments.has(kMean)) continue;  // They are then copies.
      role = role == kUsedMean ? kMean : kVariance;
    }
    layout.operands[role] = tensor.operand();
    if (op.is_gradient() && std::ranges::find(*tensor.shape, 0) != tensor.shape->end()) {
      layout.operands[role].data = nullptr;
      continue;
    }
    for (int own = 0; axes != 0; ++own, axes &= axes - 1)
      table.axes[std::countr_zero(axes)].stride[role] = tensor.stride(own);
  }
  if (grouping.channel_groups() != 0) split_channels(grouping.channel_groups(), table);
  layout.arrange(table);
  return table;
}

Rule rule_of(const Call& call, const Arguments& arguments, DType dtype) {
  const Settings& settings = arguments.settings;
  call.require_non_negative("eps", settings.eps);
  const bool is_given = has_given_statistics(arguments);
  Statistic statistic = is_given ? Statistic::given : Statistic::moments;
  Divisor divisor = Divisor::eps_under_root;
  const Formula formula = arguments.op.formula;
  if (formula == Formula::eps_beside_root) divisor = Divisor::eps_beside_root;
  if (formula == Formula::root_mean_square) statistic = Statistic::l2_norm;
  if (formula == Formula::norm) {
    if (settings.p != 1 && settings.p != 2)
      call.refuse("p is ", settings.p, ", but must be 1 or 2");
    statistic = settings.p == 1 ? Statistic::l1_norm : Statistic::l2_norm;
    divisor = Divisor::norm;
  }
  // A variance shows tiny squares whatever eps is, and so does a mean wider than the arithmetic.
  const auto is_wider = [&](Role role) {
    return arguments.has(role) && arguments[role].dtype == DType::float64 &&
           dtype != DType::float64;
  };
  const bool reports_tiny =
      !is_given && (arguments.has(kVariance) || arguments.has(kUsedVariance) || is_wider(kMean) ||
                    is_wider(kUsedMean));
  Rule rule = (dtype == DType::float64 ? Rule::make<double> : Rule::make<float>)(statistic, divisor,
                                                                                 settings.eps,
                                                                                 reports_tiny);
  if (size_of(dtype) == 2) rule.max_cancelled_uncentred = kMaxCancelledOf16Bits;
  rule.infinite_variance_gives_nan = is_given && arguments.op.groups == Groups::along_axes;
  // Float16 spans too little for x̂ to underflow in float32, unless eps dwarfs every square.
  rule.guards_underflow = statistic == Statistic::l2_norm && arguments.has(kWeight) &&
                          (dtype != DType::float16 || settings.eps > kHugeEps);
  return rule;
}

Epilogue epilogue_of(const Call& call, const Arguments& arguments, DType dtype) {
  const Settings& settings = arguments.settings;
  const auto require_within = [&](const char* name, double value, double limit) {
    if (!(std::abs(value) <= limit))
      call.refuse(name, " is ", value, ", but must be finite, and at most ", limit,
                  " in magnitude");
  };
  // Adding more than this could make a finite weight infinite.
  require_within("weight_offset", settings.weight_offset, dtype == DType::float64 ? 1e290 : 1e30);
  require_within("negative_slope", settings.negative_slope, 1e30);
  auto activation = static_cast<Activation>(settings.activation);
  // A value that has overflowed below 0 would be NaN once multiplied by a slope of 0.
  if (activation == Activation::leaky_relu && settings.negative_slope == 0)
    activation = Activation::relu;
  return {activation, settings.negative_slope, arguments.has(kWeight) ? settings.weight_offset : 0};
}

/// Whether each group lies in memory as several runs.
bool has_runs(const Problem& problem) {
  return problem.reduced_rank > 1 && !problem.groups_are_interleaved();
}

/// Short runs that lie beside the next group's are better taken as columns than one by one.
bool runs_suit_columns(const Problem& problem) {
  const Axis<kForwardRoles>& run = problem.reduced()[0];
  return run.size <= kMaxBundle && run.stride[kX] == 1 && problem.kept()[0].stride[kX] == run.size;
}

// Kernels fuse the addition only into plain rows, which they sum in one way whatever else the call
// holds. Any other sum is written first, so y has the plain operator's bits in either case.
void add_sum_first(Problem problem, Plan& plan) {
  plan.add(addition_of(problem));
  problem.drop(kAddend);
  problem.drop(kResidual);
  problem.keep(0, 0);  // Merges the axes that only those two held apart.
  bundle_short_runs(problem);
  plan.add(problem);
}

// With nothing to sum, a group can be cut into whatever follows memory best. Its parts would each
// write its rstd, so that becomes a step of its own.
void add_given_in_memory_order(Problem problem, Plan& plan) {
  if (problem.has(kRstd)) {
    Problem& rstd = plan.add<Problem>() = problem;
    for (const int operand : {kY, kWeight, kBias}) rstd.drop(operand);
    rstd.length = 1;
    rstd.reduced_rank = 1;
    rstd.axes[rstd.kept_rank] = {1, {}};
    problem.drop(kRstd);
  }
  const Index run = problem.reduced()[0].size;
  if (runs_suit_columns(problem) && problem.length / run >= run) {
    problem.keep(0, 1);
  } else {
    problem.keep(1, problem.reduced_rank);
  }
  plan.add(problem);
}

// The statistics of an empty group are NaN, just as those merged from no parts are.
void add_empty_statistics(const Problem& problem, const AxisTable<kForwardRoles>& table,
                          Plan& plan) {
  if (!problem.has_report() || problem.groups == 0) return;
  const bool given = problem.rule.statistic == Statistic::given;
  const int second = problem.has(kRstd) || given ? kRstd : kVariance;
  auto& merge = plan.add<MergeProblem>();
  if (!given) merge.operands[MergeProblem::kMergedMean] = problem.operands[kMean];
  merge.operands[MergeProblem::kMergedVariance] = problem.operands[second];
  merge.arrange(table.select(std::array<int, 5>{-1, -1, -1, kMean, second}));
}

}  // namespace

void bundle_short_runs(Problem& problem) {
  if (!has_runs(problem) || !runs_suit_columns(problem)) return;
  problem.bundle = static_cast<int>(problem.reduced()[0].size);
  problem.keep(0, 1);
}

void lower_normalization(Call& call, const Arguments& arguments, Plan& plan) {
  auto& problem = plan.add<Problem>();
  const AxisTable<kForwardRoles> table = lay_out(call, arguments, problem);
  problem.rule = rule_of(call, arguments, problem.operands[kX].dtype);
  problem.epilogue = epilogue_of(call, arguments, problem.operands[kX].dtype);
  const bool is_given = problem.rule.statistic == Statistic::given;
  if (problem.length == 0 || problem.groups == 0) {
    add_empty_statistics(plan.take_back<Problem>(), table, plan);
  } else if (problem.has(kResidual) &&
             (problem.reduced_rank > 1 || problem.groups_are_interleaved())) {
    add_sum_first(plan.take_back<Problem>(), plan);
  } else if (is_given && has_runs(problem)) {
    add_given_in_memory_order(plan.take_back<Problem>(), plan);
  } else {
    bundle_short_runs(problem);
  }

  if (!is_given) return;
  const auto tensor = [&](Role role) { return Argument(*arguments.op.find(role), arguments); };
  if (arguments.has(kUsedMean)) add_elementwise({tensor(kMean)}, {}, tensor(kUsedMean), plan);
  if (arguments.has(kUsedVariance))
    add_elementwise({tensor(kVariance)}, {}, tensor(kUsedVariance), plan);
}

void lower_gradients(Call& call, const Arguments& arguments, Plan& plan) {
  Gradients problem;
  lay_out(call, arguments, problem);
  if (arguments.has(kWeight) && arguments.has(kDweight)) {
    call.require_same_shape({*arguments.op.find(kDweight), arguments},
                            {*arguments.op.find(kWeight), arguments});
  }
  problem.rule = rule_of(call, arguments, problem.dtype());
  problem.rule.guards_underflow = false;
  problem.epilogue = epilogue_of(call, arguments, problem.dtype());
  if (!problem.epilogue.has_activation() && problem.has(kBias)) {
    problem.drop(kBias);
    problem.keep(0, 0);
  }
  const auto has = [&](Role role) { return problem.has(role); };
  if (std::ranges::none_of(std::array{kDx, kDweight, kDbias, kGSum, kGxSum}, has)) return;
  if (call.backend().fuses(problem)) return plan.add(problem);
  add_gradient_stages(problem, call.backend(), plan);
}

}  // namespace normkit
