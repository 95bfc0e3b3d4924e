#include "ops/axes.hpp"
#include "ops/lowering.hpp"

namespace normkit {
namespace {

void check_counts(Call& call, const Argument& counts, const Argument& means, bool reads) {
  if (!is_float(counts.dtype) && counts.dtype != DType::int32 && counts.dtype != DType::int64) {
    call.refuse_dtype(counts, "int32, int64 or a float type");
  }
  const Dims one_for_each_part = {(*means.shape)[0]};
  if (*counts.shape == one_for_each_part) {
    call.admit_from_host(counts);
  } else if (*counts.shape == *means.shape) {
    call.admit(counts);
  } else {
    call.refuse("counts has shape ", *counts.shape, ", but means ", *means.shape, " needs ",
                one_for_each_part, ", or its own shape");
  }
  if (counts.device != Device::cpu() || !reads) return;

  AxisTable<1> table(*counts.shape, 0);
  for (int axis = 0; axis < table.rank; ++axis) table.axes[axis].stride = {counts.stride(axis)};
  Layout<1> layout;
  layout.arrange(table);
  for (Index i = 0; i < layout.groups; ++i) {
    const double count = read_number(counts.data, counts.dtype, layout.kept().offset(0, i));
    if (!(count >= 0 && count <= 0x1p63)) {
      call.refuse("counts holds ", count, ", but every count must be between 0 and 2^63");
    }
  }
}

}  // namespace

void lower_merge(Call& call, const Arguments& given, Plan& plan) {
  const auto tensor = [&](int operand) {
    return Argument(given.op.tensors.begin()[operand], given);
  };
  const std::array arguments = {tensor(0), tensor(1), tensor(2), tensor(3), tensor(4)};
  const Argument& lead = arguments[MergeProblem::kMeans];
  if (lead.rank() == 0)
    call.refuse("means has shape (), but must have its parts stacked on axis 0");
  call.require_float(arguments[MergeProblem::kVariances]);
  call.require_same_shape(arguments[MergeProblem::kVariances], lead);
  call.admit(arguments[MergeProblem::kVariances]);
  check_counts(call, arguments[MergeProblem::kCounts], lead, !plan.is_only_explained);

  const Dims part_shape = shape_after_reducing(*lead.shape, 1, false);
  AxisTable<5> table(*lead.shape, 1);
  MergeProblem problem;
  for (int operand = 0; operand < 5; ++operand) {
    const Argument& argument = arguments[operand];
    if (argument.is_output) {
      call.require_statistics_output(argument);
      if (*argument.shape != part_shape) {
        call.refuse(argument.name, " has shape ", *argument.shape, ", but each part of means ",
                    *lead.shape, " has shape ", part_shape);
      }
      call.admit(argument);
    }
    problem.operands[operand] = argument.operand();
    for (int own = 0; own < argument.rank(); ++own) {
      table.axes[argument.is_output ? own + 1 : own].stride[operand] = argument.stride(own);
    }
  }
  problem.arrange(table);
  problem.counts_on_host = arguments[MergeProblem::kCounts].device != lead.device;
  if (problem.groups > 0) plan.add(problem);
}

}  // namespace normkit
