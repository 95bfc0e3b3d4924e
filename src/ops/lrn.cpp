#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ops/axes.hpp"
#include "ops/lowering.hpp"

namespace normkit {
namespace {

/// Its operands are the operator's tensors, in their order. Returns false if it has no elements.
template <class Lrn>
bool lay_out(Call& call, const Arguments& arguments, Lrn& problem) {
  const Argument x(arguments.op.lead(), arguments);
  const Dims& shape = *x.shape;
  const Settings& settings = arguments.settings;
  const Index size = settings.size;
  if (shape.size() < 2) call.refuse("x has shape ", shape, ", but must have rank 2 or more");
  if (size < 1) call.refuse("size is ", size, ", but must be at least 1");
  call.require_non_negative("alpha", settings.alpha);
  call.require_non_negative("bias", settings.bias);
  if (!std::isfinite(settings.beta)) call.refuse("beta is ", settings.beta, ", but must be finite");
  const std::uint32_t mask = axis_mask(call.operation(), shape, {settings.axis});

  const Index channels = shape[std::countr_zero(mask)];
  problem.formula = {settings.alpha, settings.beta, settings.bias, static_cast<double>(size)};
  problem.below = std::min((size - 1) / 2, channels - 1);
  problem.above = std::min(size / 2, channels - 1);
  if (static_cast<EvenWindow>(settings.even_window) == EvenWindow::torch)
    std::swap(problem.below, problem.above);

  AxisTable<std::tuple_size_v<decltype(problem.operands)>> table(shape, mask);
  for (int operand = 0; const Parameter& parameter : arguments.op.tensors) {
    const Argument tensor(parameter, arguments);
    if (operand > 0) call.admit_like(tensor, x, /*replaces=*/!arguments.op.is_gradient());
    for (int axis = 0; axis < table.rank; ++axis)
      table.axes[axis].stride[operand] = tensor.stride(axis);
    problem.operands[operand++] = tensor.operand();
  }
  problem.arrange(table);
  return problem.groups > 0 && problem.length > 0;
}

}  // namespace

void lower_lrn(Call& call, const Arguments& arguments, Plan& plan) {
  if (kLowersGradients && arguments.op.is_gradient()) {
    if (!lay_out(call, arguments, plan.add<LrnGradients>())) plan.take_back<LrnGradients>();
    return;
  }
  auto& problem = plan.add<LrnProblem>();
  if (!lay_out(call, arguments, problem)) {
    plan.take_back<LrnProblem>();
  } else if (problem.operands[kX].dtype == DType::float64) {
    problem.wide_constants = {problem.formula, problem.taps()};
  } else {
    problem.narrow_constants = {problem.formula, problem.taps()};
  }
}

}  // namespace normkit
