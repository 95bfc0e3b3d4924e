#include "core/normalization.hpp"

#include <bit>

#include "core/axes.hpp"
#include "core/dispatch.hpp"

namespace normkit {

Normalization::Normalization(std::string_view operation, const TensorView& x, const Dims& axes)
    : x_("x", x), call_(operation, x_), table_(x.shape, axis_mask(operation, x.shape, axes)) {
  bind(kX, x_, all_axes());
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

void Normalization::set_output(const MutableTensorView& y) {
  const Argument output("out", y);
  call_.admit_result(output, x_);
  bind(kY, output, all_axes());
}

std::uint32_t Normalization::broadcast_axes(const Argument& parameter) const {
  const Dims& shape = *parameter.shape;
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
  const bool along_axes = matches(parameter->shape, table_.reduced_mask);
  const std::uint32_t mask = along_axes ? table_.reduced_mask : broadcast_axes(argument);
  call_.admit(argument);
  bind(operand, argument, mask);
}

void Normalization::set_statistic(int operand, const Argument& statistic) {
  if (statistic.is_output) {
    call_.require_statistics_output(statistic);
  } else {
    call_.require_float(statistic);
  }
  const std::uint32_t kept = all_axes() & ~table_.reduced_mask;
  const Dims full = shape_after_reducing(*x_.shape, table_.reduced_mask, true);
  const bool is_full = *statistic.shape == full;
  if (!is_full && !matches(*statistic.shape, kept)) {
    call_.refuse(statistic.name, " has shape ", *statistic.shape, ", but the statistics of x ",
                 *x_.shape, " have shape ", full, " or ",
                 shape_after_reducing(*x_.shape, table_.reduced_mask, false));
  }
  call_.admit(statistic);
  bind(operand, statistic, is_full ? all_axes() : kept);
}

// The statistics of an empty group are NaN, just as those merged from no parts are.
void Normalization::fill_empty_statistics(const Context& context) {
  const bool given = problem_.rule.statistic == Statistic::given;
  const int spread = problem_.has(kRstd) || given ? kRstd : kVariance;
  MergeProblem merge;
  AxisTable<5> table(*x_.shape, table_.reduced_mask);
  const auto fill = [&](int slot, int operand) {
    merge.operands[slot] = problem_.operands[operand];
    for (int i = 0; i < table.rank; ++i)
      table.axes[i].stride[slot] = table_.axes[i].stride[operand];
  };
  if (!given) fill(MergeProblem::kMergedMean, kMean);
  fill(MergeProblem::kMergedVariance, spread);
  merge.arrange(table);
  const bool wanted = merge.has(MergeProblem::kMergedMean) || problem_.has(spread);
  dispatch(call_, merge, wanted && merge.groups > 0, context);
}

void Normalization::run(Statistic statistic, double eps, const Context& context) {
  call_.require_non_negative("eps", eps);
  // A variance shows tiny squares whatever eps is, and so does a mean wider than the arithmetic.
  const bool has_wider_mean =
      problem_.operands[kMean].dtype == DType::float64 && x_.dtype != DType::float64;
  const bool reports_tiny =
      statistic != Statistic::given && (problem_.has(kVariance) || has_wider_mean);
  problem_.rule = x_.dtype == DType::float64 ? Rule::make<double>(statistic, eps, reports_tiny)
                                             : Rule::make<float>(statistic, eps, reports_tiny);
  problem_.arrange(table_);
  if (problem_.length == 0) {
    fill_empty_statistics(context);
  } else {
    dispatch(call_, problem_, problem_.groups > 0, context);
  }
}

}  // namespace normkit
