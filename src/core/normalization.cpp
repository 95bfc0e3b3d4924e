#include "core/normalization.hpp"

#include "core/dispatch.hpp"

namespace normkit {
namespace {

/// Whether each group lies in memory as several runs.
bool has_runs(const Problem& problem) {
  return problem.reduced_rank > 1 && !problem.groups_are_interleaved();
}

/// Short runs that lie beside the next group's are better taken as columns than one by one.
bool runs_suit_columns(const Problem& problem) {
  const Axis<kOperandCount>& run = problem.reduced()[0];
  return run.size <= kMaxBundle && run.stride[kX] == 1 && problem.kept()[0].stride[kX] == run.size;
}

}  // namespace

void bundle_short_runs(Problem& problem) {
  if (!has_runs(problem) || !runs_suit_columns(problem)) return;
  problem.bundle = static_cast<int>(problem.reduced()[0].size);
  problem.keep(0, 1);
}

void Normalization::bind(int operand, const Argument& argument, std::uint32_t mask) {
  problem_.operands[operand] = argument.operand();
  lay_along(table_, operand, argument, mask);
}

void Normalization::set_residual(const TensorView& residual, const MutableTensorView& sum) {
  const Argument input("residual", residual);
  const Argument output("sum", sum);
  call().admit_like(input, x());
  call().admit_like(output, x());
  bind(kAddend, x(), all_axes());
  bind(kResidual, input, all_axes());
  bind(kX, output, all_axes());
}

void Normalization::set_output(const MutableTensorView& y) {
  const Argument output("out", y);
  call().admit_like(output, x());
  bind(kY, output, all_axes());
}

void Normalization::set_parameter(int operand, const std::optional<TensorView>& parameter) {
  if (!parameter) return;
  const Argument argument(operand == kWeight ? "weight" : "bias", *parameter);
  bind(operand, argument, admit_parameter(argument));
}

// Kernels fuse the addition only into plain rows, which they sum in one way whatever else the call
// holds. Any other sum is written first, so y has the plain operator's bits in either case.
void Normalization::run_after_adding(const Context& context) {
  const BlendProblem addition = addition_of(problem_);
  problem_.drop(kAddend);
  problem_.drop(kResidual);
  problem_.keep(0, 0);  // Merges the axes that only those two held apart.
  bundle_short_runs(problem_);
  dispatch_both(call(), addition, problem_, context);
}

// With nothing to sum, a group can be cut into whatever follows memory best. Its parts would each
// write its rstd, so that becomes a problem of its own.
void Normalization::run_given_in_memory_order(const Context& context) {
  Problem results = problem_;
  results.drop(kRstd);
  const Index run = results.reduced()[0].size;
  if (runs_suit_columns(results) && results.length / run >= run) {
    results.keep(0, 1);
  } else {
    results.keep(1, results.reduced_rank);
  }
  if (!problem_.has(kRstd)) return dispatch(call(), results, true, context);

  for (const int operand : {kY, kWeight, kBias}) problem_.drop(operand);
  problem_.length = 1;
  problem_.reduced_rank = 1;
  problem_.axes[problem_.kept_rank] = {1, {}};
  dispatch_both(call(), problem_, results, context);
}

// The statistics of an empty group are NaN, just as those merged from no parts are.
void Normalization::fill_empty_statistics(const Context& context) {
  const bool given = problem_.rule.statistic == Statistic::given;
  const int spread = problem_.has(kRstd) || given ? kRstd : kVariance;
  MergeProblem merge;
  if (!given) merge.operands[MergeProblem::kMergedMean] = problem_.operands[kMean];
  merge.operands[MergeProblem::kMergedVariance] = problem_.operands[spread];
  merge.arrange(table_.select(std::array<int, 5>{-1, -1, -1, kMean, spread}));
  dispatch(call(), merge, problem_.has_report() && merge.groups > 0, context);
}

void Normalization::run(Statistic statistic, Divisor divisor, double eps, const Context& context) {
  call().require_non_negative("eps", eps);
  // A variance shows tiny squares whatever eps is, and so does a mean wider than the arithmetic.
  const bool has_wider_mean =
      problem_.operands[kMean].dtype == DType::float64 && x().dtype != DType::float64;
  const bool reports_tiny =
      statistic != Statistic::given && (problem_.has(kVariance) || has_wider_mean);
  problem_.rule =
      (x().dtype == DType::float64 ? Rule::make<double> : Rule::make<float>)(statistic, divisor,
                                                                             eps, reports_tiny);
  if (size_of(x().dtype) == 2) problem_.rule.max_cancelled_uncentred = kMaxCancelledOf16Bits;
  problem_.rule.infinite_variance_gives_nan = infinite_variance_gives_nan_;
  // Float16 spans too little for x̂ to underflow in float32, unless eps dwarfs every square.
  problem_.rule.guards_underflow = statistic == Statistic::l2_norm && problem_.has(kWeight) &&
                                   (x().dtype != DType::float16 || eps > 1e50);
  split_channels(table_, kMean);
  problem_.arrange(table_);
  if (problem_.length == 0) return fill_empty_statistics(context);

  if (problem_.groups == 0) return dispatch(call(), problem_, false, context);

  if (problem_.has(kResidual) && (problem_.reduced_rank > 1 || problem_.groups_are_interleaved()))
    return run_after_adding(context);
  if (statistic == Statistic::given && has_runs(problem_))
    return run_given_in_memory_order(context);
  bundle_short_runs(problem_);
  dispatch(call(), problem_, true, context);
}

}  // namespace normkit
