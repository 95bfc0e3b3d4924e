#include "ops/lowering.hpp"

namespace normkit {

ElementwiseProblem addition_of(const Problem& problem) {
  constexpr std::array<int, 3> kTerms = {kX, kAddend, kResidual};
  AxisTable<kForwardRoles> table({}, 0);
  for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
    if (problem.axes[i].size != 1) table.axes[table.rank++] = problem.axes[i];
  }
  ElementwiseProblem addition;
  for (int role = 0; role < 3; ++role) addition.operands[role] = problem.operands[kTerms[role]];
  addition.arrange(table.select(kTerms));
  return addition;
}

void add_elementwise(const Term& a, const std::optional<Term>& b, const Argument& out, Plan& plan) {
  ElementwiseProblem problem;
  AxisTable<3> table(*out.shape, 0);
  const auto bind = [&](int operand, const Argument& tensor) {
    problem.operands[operand] = tensor.operand();
    for (int axis = 0; axis < table.rank; ++axis)
      table.axes[axis].stride[operand] = tensor.stride(axis);
  };
  bind(ElementwiseProblem::kOut, out);
  bind(ElementwiseProblem::kA, a.tensor);
  if (b) bind(ElementwiseProblem::kB, b->tensor);
  problem.factors = {a.factor, b ? b->factor : 1};
  problem.arrange(table);
  if (problem.groups > 0) plan.add(problem);
}

}  // namespace normkit
