#include "core/normalization.hpp"

#include <algorithm>
#include <bit>

#include "core/axes.hpp"
#include "core/dispatch.hpp"

namespace normkit {
namespace {

constexpr int kChannelAxis = 1;

/// Whether each group lies in memory as several runs.
bool has_runs(const Problem& problem) {
  return problem.reduced_rank > 1 && !problem.groups_are_interleaved();
}

/// Short runs that lie beside the next group's are better taken as columns than one by one.
bool runs_suit_columns(const Problem& problem) {
  const Axis<kOperandCount>& run = problem.reduced()[0];
  return run.size <= kMaxBundle && run.stride[kX] == 1 && problem.kept()[0].stride[kX] == run.size;
}

void bundle_short_runs(Problem& problem) {
  if (!has_runs(problem) || !runs_suit_columns(problem)) return;
  problem.bundle = static_cast<int>(problem.reduced()[0].size);
  problem.keep(0, 1);
}

}  // namespace

Normalization::Normalization(std::string_view operation, const TensorView& x, const Dims& axes)
    : x_("x", x), call_(operation, x_), table_(x.shape, axis_mask(operation, x.shape, axes)) {
  bind(kX, x_, all_axes());
}

Normalization::Normalization(std::string_view operation, const TensorView& x, Channels channels)
    : Normalization(operation, x, Dims()) {
  if (x_.rank() <= kChannelAxis)
    call_.refuse("x has shape ", x.shape, ", but must have rank 2 or more: (N, C, ...)");
  has_channels_ = true;
  table_.reduced_mask = all_axes() & ~(channels == Channels::of_each_sample ? 0b11U : 0b10U);
}

void Normalization::bind(int operand, const Argument& argument, std::uint32_t mask) {
  problem_.operands[operand] = argument.operand();
  for (int own = 0; mask != 0; ++own, mask &= mask - 1) {
    table_.axes[std::countr_zero(mask)].stride[operand] = argument.stride(own);
  }
}

bool Normalization::matches(const Dims& shape, std::uint32_t mask) const {
  int own = 0;
  for (; mask != 0; ++own, mask &= mask - 1) {
    if (own == shape.size() || shape[own] != (*x_.shape)[std::countr_zero(mask)]) return false;
  }
  return own == shape.size();
}

void Normalization::set_channel_groups(Index groups) {
  const Index channels = (*x_.shape)[kChannelAxis];
  if (groups < 1 || channels % groups != 0) {
    call_.refuse("groups is ", groups, ", but must be at least 1 and divide the ", channels,
                 " channels of x ", *x_.shape);
  }
  channel_groups_ = groups;
}

void Normalization::set_residual(const TensorView& residual, const MutableTensorView& sum) {
  const Argument input("residual", residual);
  const Argument output("sum", sum);
  call_.admit_like(input, x_);
  call_.admit_like(output, x_);
  bind(kAddend, x_, all_axes());
  bind(kResidual, input, all_axes());
  bind(kX, output, all_axes());
}

void Normalization::set_output(const MutableTensorView& y) {
  const Argument output("out", y);
  call_.admit_like(output, x_);
  bind(kY, output, all_axes());
}

std::uint32_t Normalization::parameter_axes(const Argument& parameter) const {
  const Dims& shape = *parameter.shape;
  if (has_channels_) {
    if (!matches(shape, 1U << kChannelAxis)) {
      call_.refuse(parameter.name, " has shape ", shape, ", but the channels of x ", *x_.shape,
                   " have shape ", Dims{(*x_.shape)[kChannelAxis]});
    }
    return 1U << kChannelAxis;
  }
  if (matches(shape, table_.reduced_mask)) return table_.reduced_mask;

  const int missing = x_.rank() - shape.size();
  bool broadcasts = missing >= 0;
  for (int own = 0; broadcasts && own < shape.size(); ++own) {
    broadcasts = shape[own] == 1 || shape[own] == (*x_.shape)[missing + own];
  }
  // Unless the trailing axes are the normalized ones, a shorter shape would be ambiguous.
  const std::uint32_t kept = all_axes() & ~table_.reduced_mask;
  const bool trailing = (kept & (kept + 1)) == 0;
  if (!broadcasts || (missing > 0 && !trailing)) {
    call_.refuse(parameter.name, " has shape ", shape, ", but the normalized axes of x ", *x_.shape,
                 " have shape ", shape_after_reducing(*x_.shape, kept, false),
                 broadcasts ? "; to broadcast against x instead, it needs the full rank of x" : "");
  }
  return all_axes() >> missing << missing;
}

void Normalization::set_parameter(int operand, const std::optional<TensorView>& parameter) {
  if (!parameter) return;
  const Argument argument(operand == kWeight ? "weight" : "bias", *parameter);
  if (argument.dtype != x_.dtype && argument.dtype != DType::float32) {
    call_.refuse_dtype(argument, x_.dtype, ", as x is",
                       x_.dtype == DType::float32 ? "" : ", or float32");
  }
  const std::uint32_t mask = parameter_axes(argument);
  call_.admit(argument);
  bind(operand, argument, mask);
}

std::uint32_t Normalization::admit_statistic(const Argument& statistic) {
  if (statistic.is_output) {
    call_.require_statistics_output(statistic);
  } else {
    call_.require_float(statistic);
  }
  Dims shape = *x_.shape;
  if (channel_groups_ != 0) shape[kChannelAxis] = channel_groups_;
  const Dims full = shape_after_reducing(shape, table_.reduced_mask, true);
  const Dims brief = shape_after_reducing(shape, table_.reduced_mask, false);
  const bool is_full = !has_channels_ && *statistic.shape == full;
  if (!is_full && *statistic.shape != brief) {
    call_.refuse(statistic.name, " has shape ", *statistic.shape, ", but the statistics of x ",
                 *x_.shape, " have shape ", has_channels_ ? "" : join(full, " or "), brief);
  }
  call_.admit(statistic);
  return is_full ? all_axes() : all_axes() & ~table_.reduced_mask;
}

// The channel axis becomes a kept axis of groups, and a reduced one of a group's channels.
void Normalization::split_channels() {
  Axis<kOperandCount>& groups = table_.axes[kChannelAxis];
  Axis<kOperandCount>& within = table_.axes[table_.rank];
  within = {groups.size / channel_groups_, {}};
  groups.size = channel_groups_;
  for (int operand = 0; operand < kMean; ++operand) {
    within.stride[operand] = groups.stride[operand];
    groups.stride[operand] *= within.size;
  }
  table_.reduced_mask |= 1U << table_.rank++;
}

// Kernels fuse the addition only into plain rows, which they sum in one way whatever else the call
// holds. Any other sum is written first, so y has the plain operator's bits in either case.
void Normalization::run_after_adding(const Context& context) {
  const BlendProblem addition = addition_of(problem_);
  problem_.drop(kAddend);
  problem_.drop(kResidual);
  problem_.keep(0, 0);  // Merges the axes that only those two held apart.
  bundle_short_runs(problem_);
  dispatch_both(call_, addition, problem_, context);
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
  if (!problem_.has(kRstd)) return dispatch(call_, results, true, context);

  for (const int operand : {kY, kWeight, kBias}) problem_.drop(operand);
  problem_.length = 1;
  problem_.reduced_rank = 1;
  problem_.axes[problem_.kept_rank] = {1, {}};
  dispatch_both(call_, problem_, results, context);
}

// The statistics of an empty group are NaN, just as those merged from no parts are.
void Normalization::fill_empty_statistics(const Context& context) {
  const bool given = problem_.rule.statistic == Statistic::given;
  const int spread = problem_.has(kRstd) || given ? kRstd : kVariance;
  MergeProblem merge;
  if (!given) merge.operands[MergeProblem::kMergedMean] = problem_.operands[kMean];
  merge.operands[MergeProblem::kMergedVariance] = problem_.operands[spread];
  merge.arrange(table_.select(std::array<int, 5>{-1, -1, -1, kMean, spread}));
  dispatch(call_, merge, problem_.has_report() && merge.groups > 0, context);
}

void Normalization::run(Statistic statistic, Divisor divisor, double eps, const Context& context) {
  call_.require_non_negative("eps", eps);
  // A variance shows tiny squares whatever eps is, and so does a mean wider than the arithmetic.
  const bool has_wider_mean =
      problem_.operands[kMean].dtype == DType::float64 && x_.dtype != DType::float64;
  const bool reports_tiny =
      statistic != Statistic::given && (problem_.has(kVariance) || has_wider_mean);
  problem_.rule =
      (x_.dtype == DType::float64 ? Rule::make<double> : Rule::make<float>)(statistic, divisor, eps,
                                                                            reports_tiny);
  if (size_of(x_.dtype) == 2) problem_.rule.max_cancelled_uncentred = kMaxCancelledOf16Bits;
  if (channel_groups_ != 0) split_channels();
  problem_.arrange(table_);
  if (problem_.length == 0) return fill_empty_statistics(context);

  if (problem_.groups == 0) return dispatch(call_, problem_, false, context);

  if (problem_.has(kResidual) && (problem_.reduced_rank > 1 || problem_.groups_are_interleaved()))
    return run_after_adding(context);
  if (statistic == Statistic::given && has_runs(problem_))
    return run_given_in_memory_order(context);
  bundle_short_runs(problem_);
  dispatch(call_, problem_, true, context);
}

}  // namespace normkit
