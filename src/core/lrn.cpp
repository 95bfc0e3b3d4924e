#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/axes.hpp"
#include "core/dispatch.hpp"
#include "core/lrn.hpp"

namespace normkit {

std::uint32_t set_lrn_window(const Call& call, const Dims& shape, std::int64_t size,
                             const LrnOptions& options, LrnWindow& window) {
  if (shape.size() < 2) call.refuse("x has shape ", shape, ", but must have rank 2 or more");
  if (size < 1) call.refuse("size is ", size, ", but must be at least 1");
  call.require_non_negative("alpha", options.alpha);
  call.require_non_negative("bias", options.bias);
  if (!std::isfinite(options.beta)) call.refuse("beta is ", options.beta, ", but must be finite");
  if (options.even_window != EvenWindow::onnx && options.even_window != EvenWindow::torch) {
    call.refuse("even_window is ", static_cast<int>(options.even_window),
                ", but must be onnx or torch");
  }
  const std::uint32_t mask = axis_mask(call.operation(), shape, {options.axis});
  const Index channels = shape[std::countr_zero(mask)];
  window.formula = {.alpha = options.alpha,
                    .beta = options.beta,
                    .bias = options.bias,
                    .size = static_cast<double>(size)};
  window.below = std::min((size - 1) / 2, channels - 1);
  window.above = std::min(size / 2, channels - 1);
  if (options.even_window == EvenWindow::torch) std::swap(window.below, window.above);
  return mask;
}

void lrn(const TensorView& x, std::int64_t size, const MutableTensorView& y,
         const LrnOptions& options, const Context& context) {
  const Argument input("x", x);
  const Argument output("out", y);
  Call call("lrn", input);
  LrnProblem problem;
  AxisTable<2> table(x.shape, set_lrn_window(call, x.shape, size, options, problem));
  call.admit_like(output, input);

  for (int axis = 0; axis < table.rank; ++axis) {
    table.axes[axis].stride = {input.stride(axis), output.stride(axis)};
  }
  problem.operands = {input.operand(), output.operand()};
  problem.arrange(table);
  if (x.dtype == DType::float64) {
    problem.wide_constants = {problem.formula, problem.taps()};
  } else {
    problem.narrow_constants = {problem.formula, problem.taps()};
  }
  dispatch(call, problem, problem.groups > 0 && problem.length > 0, context);
}

}  // namespace normkit
