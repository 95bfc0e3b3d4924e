#include "ops/neighbours.hpp"

#include <algorithm>
#include <cmath>

#include "ops/axes.hpp"
#include "ops/lowering.hpp"
#include "ops/tensors.hpp"

namespace normkit {
namespace {

void require_with(const Call& call, const Arguments& arguments, Role role, Role needed) {
  if (arguments.has(role) && !arguments.has(needed))
    call.refuse(kRoles[role].name, " is given, but needs ", kRoles[needed].name, " too");
}

void require_quantizing(const Call& call, const Grouping& grouping, const Arguments& arguments) {
  const Settings& settings = arguments.settings;
  grouping.require_last_axis("quantize");
  if (arguments.has(kScales) == arguments.has(kGivenScale))
    call.refuse("quantize must have either scales for its blocks or one given scale");
  if (arguments.has(kGivenScale) && settings.block != 0)
    call.refuse("block is ", settings.block, ", but a given scale serves all of x");
  if (arguments.has(kGivenScale) && settings.scale_dtype != 0)
    call.refuse("scale_dtype is e8m0, but a given scale is float32");
  if (!(settings.min_amax >= 0 && settings.min_amax <= std::numeric_limits<float>::max()))
    call.refuse("min_amax is ", settings.min_amax, ", but must be a float32 of at least 0");
}

std::uint32_t admit_table(Call& call, const Grouping& grouping, const Arguments& arguments,
                          const Argument& table) {
  call.require_float(table);
  call.require_same_shape(table, {*arguments.op.find(kCos), arguments});
  const Dims& shape = *table.shape;
  const int last = grouping.shape().size() - 1;
  if (shape.empty() || shape[shape.size() - 1] > grouping.shape()[last] / 2) {
    call.refuse(table.name, " has shape ", shape,
                ", but its last axis must be at most half that of x ", grouping.shape());
  }
  if (arguments.has(kPositions) && shape.size() != 2)
    call.refuse(table.name, " has shape ", shape, ", but with positions must be (positions, half)");
  const std::uint32_t rows =
      arguments.has(kPositions)
          ? 0
          : grouping.axes_of_operand(join(table.name, " without its last axis").c_str(),
                                     shape_after_reducing(shape, 1U << (shape.size() - 1), false),
                                     /*skips_last=*/true);
  call.admit(table);
  return rows | (1U << last);
}

}  // namespace

bool has_neighbours(const Call& call, const Arguments& arguments) {
  const char* first = nullptr;
  if (has_extras(arguments)) {
    for (const Role role : {kDresidual, kValues, kCos, kYShift, kYScale, kXScale}) {
      if (arguments.has(role))
        first = role == kValues ? "quantize"
                : role == kCos  ? "rope"
                                : arguments.op.find(role)->name;
    }
  }
  if (arguments.has(kResidual) && dtype_of_sum(arguments) != arguments[kAddend].dtype)
    first = "a float32 residual";
  if (first != nullptr && !call.support().has_neighbours) {
    fail(ErrorCode::unavailable, call.operation(), first, " is given, but ", call.support().name,
         " lacks that option");
  }
  const auto is_narrower = [&](Role role) {
    return arguments.has(role) && size_of(arguments[role].dtype) == 2 &&
           arguments[kX].dtype == DType::float32;
  };
  return first != nullptr ||
         (arguments.has(kDy) && std::ranges::any_of(std::array{kDx, kWeight, kBias}, is_narrower));
}

void require_whole_keywords(const Call& call, const Grouping& grouping,
                            const Arguments& arguments) {
  const Operator& op = arguments.op;
  require_together(call, arguments, kCos, kSin);
  require_with(call, arguments, kPositions, kCos);
  if (arguments.has(kCos)) grouping.require_last_axis("rope");
  for (const Role role : {kScales, kGivenScale}) require_with(call, arguments, role, kValues);
  if (arguments.has(kValues)) require_quantizing(call, grouping, arguments);

  for (const Role operand : {kXScale, kYScale, kYShift}) {
    const auto gradient = static_cast<Role>(operand - kXScale + kDxScale);
    require_with(call, arguments, gradient, operand);
    if (arguments.has(gradient))
      call.require_same_shape({*op.find(gradient), arguments}, {*op.find(operand), arguments});
  }
  if (op.find(kDsum) != nullptr) require_with(call, arguments, kDxScale, kAddend);

  if (op.find(kSavedMean) != nullptr)
    require_together(call, arguments, kSavedMean,
                     op.find(kSavedRstd) != nullptr ? kSavedRstd : kSavedVariance);
  require_together(call, arguments, kRunningMean, kRunningVariance);
  for (const Role role : {kSavedMean, kRunningMean}) {
    if (arguments.has(role) && has_given_statistics(arguments))
      call.refuse(kRoles[role].name,
                  " is given, but can't go with mean, which replaces the batch's");
  }
  if (arguments.has(kRunningMean) && !std::isfinite(arguments.settings.momentum))
    call.refuse("momentum is ", arguments.settings.momentum, ", but must be finite");
}

std::uint32_t admit_own_shape(Call& call, const Grouping& grouping, const Arguments& arguments,
                              Role role, const Argument& tensor) {
  if (role == kCos || role == kSin) return admit_table(call, grouping, arguments, tensor);
  std::uint32_t axes = 0;
  if (role == kPositions) {
    if (tensor.dtype != DType::int32 && tensor.dtype != DType::int64)
      call.refuse_dtype(tensor, "int32 or int64");
    axes = grouping.axes_of_operand(tensor.name, *tensor.shape, /*skips_last=*/true);
  } else if (role == kScales) {
    const DType dtype = dtype_of_scales(arguments.settings);
    if (tensor.dtype != dtype) call.refuse_dtype(tensor, dtype, ", as scale_dtype is");
    const Dims shape = shape_of_scales(call.operation(), arguments);
    if (*tensor.shape != shape) {
      call.refuse("scales has shape ", *tensor.shape, ", but the blocks of x ", grouping.shape(),
                  " have shape ", shape);
    }
    axes = grouping.all_axes();
  } else {
    if (tensor.dtype != DType::float32) call.refuse_dtype(tensor, "float32");
    if (!std::ranges::all_of(*tensor.shape, [](Index size) { return size == 1; }))
      call.refuse(tensor.name, " has shape ", *tensor.shape, ", but must be one value");
  }
  call.admit(tensor);
  return axes;
}

Neighbours neighbours_of(const Call& call, const Arguments& arguments) {
  const Settings& settings = arguments.settings;
  Neighbours neighbours;
  for (const Role operand : {kXScale, kYScale, kYShift}) {
    if (!arguments.has(operand)) continue;
    const auto [offset, activation] = settings_of(operand);
    neighbours.forms[operand - kXScale] =
        epilogue_of(call, arguments, static_cast<Activation>(settings.*activation),
                    join(kRoles[operand].name, "_offset").c_str(), settings.*offset);
  }
  neighbours.scales_x = arguments.has(kXScale) && arguments.op.find(kAddend) == nullptr;
  neighbours.y_dtype = dtype_of_y(call.operation(), arguments);
  if (arguments.has(kCos)) {
    const Dims& shape = *arguments[kCos].shape;
    neighbours.is_interleaved = settings.interleaved != 0;
    neighbours.pairs = shape[shape.size() - 1];
    if (arguments.has(kPositions)) {
      neighbours.positions = shape[0];
      for (const Role table : {kCos, kSin})
        neighbours.position_stride[table - kCos] =
            shape[0] > 1 ? (*arguments[table].strides)[0] : 0;
    }
  }
  if (arguments.has(kValues)) {
    const Dims& shape = *arguments[kValues].shape;
    const Index width = shape[shape.size() - 1];
    neighbours.block = settings.block == 0 ? width : std::min(settings.block, width);
    neighbours.min_amax = settings.min_amax;
  }
  return neighbours;
}

Problem plain_problem(const Fused& fused) {
  Problem problem;
  problem.adopt(fused);
  problem.rule = fused.rule;
  problem.epilogue = fused.epilogue;
  return problem;
}

void add_fused(const Call& call, const Fused& problem, Plan& plan) {
  if (!problem.has(kValues) || call.backend().quantizes_within(problem)) return plan.add(problem);
  Fused norm = problem;
  const int rank = norm.kept_rank + norm.reduced_rank;
  if (!norm.has(kY)) {
    // It lies as a new y would, since the kernels follow the layout.
    const DType dtype = norm.neighbours.y_dtype;
    norm.operands[kY] = {
        plan.temporary(static_cast<std::uint64_t>(norm.groups * norm.length) * size_of(dtype)),
        dtype};
    const auto order = [&](int i) {
      return std::pair(static_cast<std::uint64_t>(std::abs(norm.axes[i].stride[kX])) - 1, -i);
    };
    for (int i = 0; i < rank; ++i) {
      Index& stride = norm.axes[i].stride[kY] = 1;
      for (int inner = 0; inner < rank; ++inner)
        stride *= order(inner) < order(i) ? norm.axes[inner].size : 1;
    }
  }
  Fused quantizing = norm;
  quantizing.only_quantizes = true;
  quantizing.epilogue = {};
  quantizing.neighbours.scales_x = false;
  quantizing.neighbours.pairs = 0;
  quantizing.operands[kX] = norm.operands[kY];
  for (int i = 0; i < rank; ++i) quantizing.axes[i].stride[kX] = norm.axes[i].stride[kY];
  for (int role = kY; role < kValues; ++role) quantizing.drop(role);
  for (const int role : {kValues, kScales, kGivenScale}) norm.drop(role);
  norm.keep(0, 0);
  norm.has_plain_y() ? add_plain(call.backend(), plain_problem(norm), plan) : plan.add(norm);
  plan.add(quantizing);
}

}  // namespace normkit
