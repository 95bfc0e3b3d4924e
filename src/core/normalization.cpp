#include "core/normalization.hpp"

#include <algorithm>
#include <bit>

#include "core/axes.hpp"
#include "core/dispatch.hpp"

namespace normkit {
namespace {

constexpr int kChannelAxis = 1;

/// Where each group is a short run that lies beside the next group's, over and over, the runs are
/// better taken as bundles of columns than gathered one by one.
void bundle_short_runs(Problem& problem) {
  if (problem.reduced_rank < 2 || problem.rule.statistic == Statistic::given) return;
  const Axis<kOperandCount> run = problem.reduced()[0];
  Axis<kOperandCount>& across = problem.axes[0];
  if (run.size > kMaxBundle || run.stride[kX] != 1) return;
  for (int operand = 0; operand < kOperandCount; ++operand) {
    const bool suits = operand < kMean ? across.stride[operand] == run.stride[operand] * run.size
                                       : problem.kept().linear_extent(operand) == problem.groups;
    if (!suits) return;
  }
  std::copy_n(run.stride.begin(), kMean, across.stride.begin());
  across.size *= run.size;
  problem.bundle = static_cast<int>(run.size);
  problem.groups *= run.size;
  problem.length /= run.size;
  auto* const reduced = problem.axes.data() + problem.kept_rank;
  std::copy(reduced + 1, reduced + problem.reduced_rank, reduced);
  --problem.reduced_rank;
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
void Normalization::add_separately(const Context& context) {
  BlendProblem addition;
  addition.operands = {problem_.operands[kX], problem_.operands[kAddend],
                       problem_.operands[kResidual]};
  AxisTable<3> table = table_.select(std::array<int, 3>{kX, kAddend, kResidual});
  table.reduced_mask = 0;
  addition.arrange(table);

  problem_.operands[kAddend] = problem_.operands[kResidual] = {};
  for (int i = 0; i < table_.rank; ++i)
    table_.axes[i].stride[kAddend] = table_.axes[i].stride[kResidual] = 0;
  problem_.arrange(table_);
  bundle_short_runs(problem_);
  if (context.required_scratch_bytes != nullptr) return;

  // Too small a scratch buffer must be refused before the sum is written.
  std::size_t required = 0;
  Context query = context;
  query.required_scratch_bytes = &required;
  dispatch(call_, problem_, true, query);
  require_scratch(call_.operation(), context, required);
  dispatch(call_, addition, true, context);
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
  if (channel_groups_ != 0) split_channels();
  problem_.arrange(table_);
  if (problem_.length == 0) return fill_empty_statistics(context);

  if (!problem_.has(kResidual)) {
    bundle_short_runs(problem_);
  } else if (problem_.reduced_rank > 1 || problem_.groups_are_interleaved()) {
    add_separately(context);
  }
  dispatch(call_, problem_, problem_.groups > 0, context);
}

}  // namespace normkit
