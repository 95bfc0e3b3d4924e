// The operators that reduce each group to a statistic and then transform its elements, and their
// gradients. Both become one layout of their tensors, a rule and an epilogue.
#include <algorithm>
#include <cmath>

#include "ops/lowering.hpp"
#include "ops/neighbours.hpp"
#include "ops/tensors.hpp"

namespace normkit {
namespace {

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
      !is_given && (arguments.has(kVariance) || arguments.has(kUsedVariance) ||
                    arguments.has(kRunningVariance) || is_wider(kMean) || is_wider(kUsedMean));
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

Epilogue epilogue_of(const Call& call, const Arguments& arguments) {
  const Settings& settings = arguments.settings;
  const auto activation = static_cast<Activation>(settings.activation);
  const Epilogue epilogue =
      epilogue_of(call, arguments, activation, "weight_offset", settings.weight_offset);
  return arguments.has(kWeight) ? epilogue : Epilogue(epilogue.activation, epilogue.slope, 0);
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
template <int kOperands>
void add_empty_statistics(const Problem& problem, const AxisTable<kOperands>& table, Plan& plan) {
  if (!problem.has_report() || problem.groups == 0) return;
  const bool given = problem.rule.statistic == Statistic::given;
  const int second = problem.has(kRstd) || given ? kRstd : kVariance;
  auto& merge = plan.add<MergeProblem>();
  if (!given) merge.operands[MergeProblem::kMergedMean] = problem.operands[kMean];
  merge.operands[MergeProblem::kMergedVariance] = problem.operands[second];
  merge.arrange(table.select(std::array<int, 5>{-1, -1, -1, kMean, second}));
}

/// Reshapes the last step, a problem that has elements, into those that kernels take.
void split_last_step(const Backend& backend, Problem& problem, Plan& plan) {
  if (problem.has(kResidual) && (problem.reduced_rank > 1 || problem.groups_are_interleaved())) {
    // Kernels fuse the addition only into plain rows, which they sum in one way whatever else the
    // call holds. Any other sum is written first, so y has the plain operator's bits in either
    // case.
    auto norm = plan.take_back<Problem>();
    plan.add(addition_of(norm));
    norm.drop(kAddend);
    norm.drop(kResidual);
    norm.keep(0, 0);  // Merges the axes that only those two held apart.
    add_plain(backend, norm, plan);
  } else if (backend.prefers_order_of_y(problem)) {
    auto norm = plan.take_back<Problem>();
    plan.add(copy_of(norm, kX, kY));
    norm.operands[kX] = norm.operands[kY];
    for (int i = 0; i < norm.kept_rank + norm.reduced_rank; ++i)
      norm.axes[i].stride[kX] = norm.axes[i].stride[kY];
    norm.keep(0, 0);
    add_plain(backend, norm, plan);
  } else if (backend.prefers_fused(problem)) {
    Fused fused;
    fused.adopt(problem);
    fused.rule = problem.rule;
    fused.epilogue = problem.epilogue;
    plan.steps().back() = fused;
  } else if (problem.rule.statistic == Statistic::given && has_runs(problem)) {
    add_given_in_memory_order(plan.take_back<Problem>(), plan);
  } else if (has_runs(problem) && runs_suit_columns(problem)) {
    problem.bundle = static_cast<int>(problem.reduced()[0].size);
    problem.keep(0, 1);
  }
}

Argument argument_of(const Arguments& arguments, Role role) {
  return {*arguments.op.find(role), arguments};
}

/// An empty batch leaves running statistics as they are.
template <class Norm>
bool updates_running(const Call& call, const Arguments& arguments, const Norm& problem) {
  if (!arguments.has(kRunningMean) || problem.groups == 0 || problem.length == 0) return false;
  if (problem.length == 1)
    call.refuse("running_variance is given, but needs more than one value for each channel");
  return true;
}

/// Has the problem write its statistics to float64 temporaries, and returns them.
template <class Norm>
std::array<MutableTensorView, 2> redirect_statistics(Norm& problem, Plan& plan) {
  std::array<MutableTensorView, 2> batch;
  for (const int role : {kMean, kVariance}) {
    void* const data = plan.temporary(static_cast<std::uint64_t>(problem.groups) * sizeof(double));
    batch[role - kMean] = {data, DType::float64, {problem.groups}};
    problem.operands[role] = {data, DType::float64};
    problem.axes[0].stride[role] = 1;
  }
  return batch;
}

void add_running_update(const Arguments& arguments, const std::array<MutableTensorView, 2>& batch,
                        Index length, Plan& plan) {
  const double momentum = arguments.settings.momentum;
  const double correction = static_cast<double>(length) / static_cast<double>(length - 1);
  for (const int i : {0, 1}) {
    const Argument own("the batch's statistic", batch[i]);
    const Argument running = argument_of(arguments, Role(kRunningMean + i));
    // A share of 0 must forget an infinity too.
    const auto old = momentum == 1 ? std::nullopt : std::optional(Term{running, 1 - momentum});
    add_elementwise({own, momentum * (i == 0 ? 1 : correction)}, old, running, plan);
    if (const auto used = Role(kUsedMean + i); arguments.has(used))
      add_elementwise({own}, {}, argument_of(arguments, used), plan);
  }
}

void lower_plain(Call& call, const Arguments& arguments, Plan& plan) {
  auto& problem = plan.add<Problem>();
  const AxisTable<kForwardRoles> table = lay_out(call, arguments, problem);
  problem.rule = rule_of(call, arguments, problem.operands[kX].dtype);
  problem.epilogue = epilogue_of(call, arguments);
  if (problem.length == 0 || problem.groups == 0)
    return add_empty_statistics(plan.take_back<Problem>(), table, plan);
  if (!updates_running(call, arguments, problem))
    return split_last_step(call.backend(), problem, plan);
  const Index length = problem.length;
  const std::array batch = redirect_statistics(problem, plan);
  split_last_step(call.backend(), problem, plan);
  add_running_update(arguments, batch, length, plan);
}

/// An empty row's scale is that of a largest magnitude of 0.
void add_empty_fused(const Fused& problem, const AxisTable<kFusedRoles>& table, Plan& plan) {
  add_empty_statistics(plain_problem(problem), table, plan);
  if (problem.groups == 0 || !problem.has(kScales)) return;
  Fused quantizing = problem;
  for (int role = 0; role < kValues; ++role) quantizing.drop(role);
  quantizing.operands[kX].dtype = problem.dtype();
  quantizing.only_quantizes = true;
  plan.add(quantizing);
}

void lower_fused(Call& call, const Arguments& arguments, Plan& plan) {
  Fused problem;
  const AxisTable<kFusedRoles> table = lay_out(call, arguments, problem);
  problem.rule = rule_of(call, arguments, problem.dtype());
  problem.epilogue = epilogue_of(call, arguments);
  problem.neighbours = neighbours_of(call, arguments);
  if (problem.length == 0 || problem.groups == 0) return add_empty_fused(problem, table, plan);
  if (!updates_running(call, arguments, problem)) return add_fused(call, problem, plan);
  if (!call.support().updates_running_statistics) {
    const std::array batch = redirect_statistics(problem, plan);
    plan.add(problem);
    return add_running_update(arguments, batch, problem.length, plan);
  }
  const auto count = static_cast<double>(problem.length);
  problem.running.momentum = arguments.settings.momentum;
  problem.running.variance_share = problem.running.momentum * (count / (count - 1));
  for (const int i : {0, 1}) {
    const Argument running = argument_of(arguments, Role(kRunningMean + i));
    problem.running.operands[i] = running.operand();
    problem.running.strides[i] = running.stride(0);
  }
  plan.add(problem);
}

}  // namespace

Epilogue epilogue_of(const Call& call, const Arguments& arguments, Activation activation,
                     const char* name, double offset) {
  const double slope = arguments.settings.negative_slope;
  const auto require_within = [&](const char* label, double value, double limit) {
    if (!(std::abs(value) <= limit))
      call.refuse(label, " is ", value, ", but must be finite, and at most ", limit,
                  " in magnitude");
  };
  // Adding more than this could make a finite number infinite.
  require_within(name, offset, dtype_of_sum(arguments) == DType::float64 ? 1e290 : 1e30);
  require_within("negative_slope", slope, 1e30);
  // A value that has overflowed below 0 would be NaN once multiplied by a slope of 0.
  return {activation == Activation::leaky_relu && slope == 0 ? Activation::relu : activation, slope,
          offset};
}

void add_plain(const Backend& backend, const Problem& problem, Plan& plan) {
  split_last_step(backend, plan.add<Problem>() = problem, plan);
}

void lower_normalization(Call& call, const Arguments& arguments, Plan& plan) {
  const bool is_fused = has_neighbours(call, arguments) ||
                        (arguments.has(kRunningMean) && call.support().updates_running_statistics);
  (is_fused ? lower_fused : lower_plain)(call, arguments, plan);
  if (!has_given_statistics(arguments)) return;
  for (const int i : {0, 1}) {
    if (const auto used = Role(kUsedMean + i); arguments.has(used))
      add_elementwise({argument_of(arguments, Role(kMean + i))}, {}, argument_of(arguments, used),
                      plan);
  }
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
  problem.epilogue = epilogue_of(call, arguments);
  problem.has_neighbours = has_neighbours(call, arguments);
  if (problem.has_neighbours) problem.neighbours = neighbours_of(call, arguments);
  const auto has = [&](Role role) { return problem.has(role); };
  const auto leave_out = [&](Role role) {
    if (!has(role)) return;
    problem.drop(role);
    problem.keep(0, 0);
  };
  if (!problem.epilogue.has_activation() && !has(kDyScale)) leave_out(kBias);
  if (!has(kDxScale)) leave_out(kAddend);
  // One float64 can't hold the centre of float64 values.
  if (problem.dtype() == DType::float64 && problem.rule.statistic != Statistic::given) {
    for (const Role role : {kMean, kVariance, kRstd}) leave_out(role);
  }
  constexpr std::array kOutputs = {kDx,      kDweight, kDbias,   kGSum,     kGxSum,
                                   kDxScale, kDyScale, kDyShift, kDresidual};
  if (std::ranges::none_of(kOutputs, has)) return;
  plan.add(problem);
}

}  // namespace normkit
