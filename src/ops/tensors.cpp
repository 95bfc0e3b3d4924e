#include "ops/tensors.hpp"

#include <algorithm>
#include <bit>

#include "ops/lowering.hpp"
#include "ops/neighbours.hpp"

namespace normkit {
namespace {

/// Where the kernels find a tensor; kRoleCount if they don't.
Role slot_of(Role role, const Arguments& arguments) {
  if (role < kUsedMean) return role;
  if (role == kSavedRstd) return kRstd;
  // With given statistics, the used ones are copies.
  if (role >= kRunningMean || arguments.has(kMean)) return kRoleCount;
  return role == kUsedMean || role == kSavedMean ? kMean : kVariance;
}

/// The gradient of a fused add sees a float32 sum, of which x may have had 16 bits.
bool may_be_narrow(const Arguments& arguments, const Argument& tensor) {
  return size_of(tensor.dtype) == 2 && arguments.op.find(kDsum) != nullptr &&
         arguments[kX].dtype == DType::float32;
}

void require_whole_dtype(const Call& call, const Arguments& arguments, const Argument& x, Role role,
                         const Argument& tensor) {
  if (role == kValues) {
    const DType dtype = dtype_of_values(arguments.settings);
    if (tensor.dtype != dtype) call.refuse_dtype(tensor, dtype, ", the quantized dtype");
    return;
  }
  if (role == kDx && arguments.has(kAddend)) {
    const DType dtype = arguments[kAddend].dtype;
    if (tensor.dtype != dtype) call.refuse_dtype(tensor, dtype, ", as addend is");
    return;
  }
  const bool is_y = role == kY || role == kDy;
  const DType dtype = is_y ? dtype_of_y(call.operation(), arguments) : dtype_of_sum(arguments);
  if (tensor.dtype == dtype ||
      ((role == kDx || role == kAddend) && may_be_narrow(arguments, tensor)))
    return;
  const bool is_chosen = is_y && dtype != dtype_of_sum(arguments);
  const char* const model = is_chosen ? "dtype" : dtype == x.dtype ? x.name : "residual";
  call.refuse_dtype(tensor, dtype, ", as ", model, " is",
                    role == kResidual && size_of(dtype) == 2 ? ", or float32" : "");
}

/// Admits one tensor, and returns the axes of x that it has.
std::uint32_t admit(Call& call, const Grouping& grouping, const Arguments& arguments,
                    const Argument& x, Role role, const Argument& tensor) {
  const Extent extent = kRoles[role].extent;
  if (extent == Extent::own) return admit_own_shape(call, grouping, arguments, role, tensor);
  if (extent == Extent::whole) {
    require_whole_dtype(call, arguments, x, role, tensor);
    call.require_same_shape(tensor, x);
    call.admit(tensor, /*replaces=*/!arguments.op.is_gradient());
    return grouping.all_axes();
  }
  if (role >= kSavedMean && role <= kSavedRstd) {
    if (tensor.dtype != DType::float64)
      call.refuse_dtype(tensor, "float64: nothing narrower holds the centre of every group");
  } else if (extent == Extent::statistic && tensor.is_output && role < kRunningMean) {
    call.require_statistics_output(tensor);
  } else if (extent == Extent::statistic || tensor.is_output) {
    call.require_float(tensor);
  } else if (tensor.dtype != x.dtype && tensor.dtype != DType::float32 &&
             !may_be_narrow(arguments, tensor)) {
    call.refuse_dtype(tensor, x.dtype, ", as x is",
                      x.dtype == DType::float32 ? "" : ", or float32");
  }
  const std::uint32_t axes = extent == Extent::statistic ? grouping.axes_of_statistic(tensor)
                             : extent == Extent::parameter
                                 ? grouping.axes_of_parameter(tensor)
                                 : grouping.axes_of_operand(tensor.name, *tensor.shape);
  // y may replace an operand, but a sum is written before the operands have been read.
  call.admit(tensor, extent == Extent::broadcast && !arguments.op.is_gradient() &&
                         !arguments.has(kResidual));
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

}  // namespace

void require_together(const Call& call, const Arguments& arguments, Role one, Role other) {
  if (arguments.has(one) == arguments.has(other)) return;
  if (arguments.has(other)) std::swap(one, other);
  call.refuse(kRoles[one].name, " is given without ", kRoles[other].name,
              ", but they must be given together",
              std::min(one, other) == kMean ? ", or neither for the batch's own" : "");
}

template <int kOperands>
AxisTable<kOperands> lay_out(Call& call, const Arguments& arguments, Layout<kOperands>& layout) {
  const Operator& op = arguments.op;
  const Grouping grouping(call.operation(), arguments);
  if (op.groups == Groups::of_the_batch) require_together(call, arguments, kMean, kVariance);
  const Argument x(op.lead(), arguments);
  AxisTable<kOperands> table(grouping.shape(), grouping.reduced_axes());
  const auto take = [&](const Parameter& parameter) {
    if (!arguments.has(parameter.role)) return;
    const Argument tensor(parameter, arguments);
    std::uint32_t axes = &parameter == &op.lead()
                             ? grouping.all_axes()
                             : admit(call, grouping, arguments, x, parameter.role, tensor);
    const int slot = slot_of(parameter.role, arguments);
    if (slot >= kOperands) return;
    layout.operands[slot] = tensor.operand();
    if (kOperands != kForwardRoles && std::ranges::find(*tensor.shape, 0) != tensor.shape->end()) {
      layout.operands[slot].data = nullptr;
      return;
    }
    // The rows of a rotation's tables are no axis of x.
    for (int own = tensor.rank() - std::popcount(axes); axes != 0; ++own, axes &= axes - 1)
      table.axes[std::countr_zero(axes)].stride[slot] = tensor.stride(own);
  };
  const std::initializer_list<Parameter> none;
  const std::initializer_list<Parameter>& extras = has_extras(arguments) ? op.extras : none;
  if (extras.size() != 0) require_whole_keywords(call, grouping, arguments);
  for (const Parameter& parameter : extras) {
    if (!parameter.is_output()) take(parameter);
  }
  for (const Parameter& parameter : op.tensors) take(parameter);
  for (const Parameter& parameter : extras) {
    if (parameter.is_output()) take(parameter);
  }
  if (grouping.channel_groups() != 0) split_channels(grouping.channel_groups(), table);
  layout.arrange(table);
  return table;
}

template AxisTable<kForwardRoles> lay_out(Call&, const Arguments&, Layout<kForwardRoles>&);
template AxisTable<kFusedRoles> lay_out(Call&, const Arguments&, Layout<kFusedRoles>&);
template AxisTable<kGradientRoles> lay_out(Call&, const Arguments&, Layout<kGradientRoles>&);

}  // namespace normkit
