#include "core/blend.hpp"

#include "core/dispatch.hpp"

namespace normkit {

BlendProblem addition_of(const Problem& problem) {
  constexpr std::array<int, 3> kRoles = {kX, kAddend, kResidual};
  AxisTable<kOperandCount> table({}, 0);
  for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
    if (problem.axes[i].size != 1) table.axes[table.rank++] = problem.axes[i];
  }
  BlendProblem addition;
  for (int role = 0; role < 3; ++role) addition.operands[role] = problem.operands[kRoles[role]];
  addition.arrange(table.select(kRoles));
  return addition;
}

void blend(std::string_view operation, const BlendTerm& a, const BlendTerm& b,
           const MutableTensorView& out, const Context& context) {
  const Argument lead("an input", *a.tensor);
  Call call(operation, lead);
  BlendProblem problem;
  AxisTable<3> table(a.tensor->shape, 0);
  const auto bind = [&](int operand, const Argument& argument) {
    if (operand != BlendProblem::kA) {
      call.require_float(argument);
      call.require_same_shape(argument, lead);
      call.admit(argument, true);
    }
    problem.operands[operand] = argument.operand();
    for (int axis = 0; axis < table.rank; ++axis)
      table.axes[axis].stride[operand] = argument.stride(axis);
  };
  bind(BlendProblem::kA, lead);
  if (b.tensor != nullptr) bind(BlendProblem::kB, {"another input", *b.tensor});
  bind(BlendProblem::kOut, {"an output", out});
  problem.factors = {a.factor, b.factor};
  problem.arrange(table);
  dispatch(call, problem, problem.groups > 0, context);
}

}  // namespace normkit
