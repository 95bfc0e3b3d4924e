#include "binding.hpp"

#include <cmath>
#include <limits>

namespace normkit::python {
namespace {

// PyTorch's users write the order as a float.
int read_order(const Argument& p) {
  const double order = read_real(p);
  const bool is_int =
      std::abs(order) <= std::numeric_limits<int>::max() && order == std::trunc(order);
  if (!is_int) p.refuse_value(ErrorCode::invalid_value, "1 or 2");
  return static_cast<int>(order);
}

EvenWindow read_even_window(const Argument& even_window) {
  constexpr std::string_view kExpected = "'onnx' or 'torch'";
  const std::string_view name = read_string(even_window, kExpected);
  if (name == "onnx") return EvenWindow::onnx;
  if (name == "torch") return EvenWindow::torch;
  even_window.refuse_value(ErrorCode::invalid_value, kExpected);
}

}  // namespace

Activation read_activation(const Argument& activation) {
  constexpr std::string_view kExpected = "None or 'silu'";
  if (activation.value.is_none()) return Activation::none;
  if (read_string(activation, kExpected) == "silu") return Activation::silu;
  activation.refuse_value(ErrorCode::invalid_value, kExpected);
}

LpNormalizeOptions read_lp_options(const Call& call, nb::handle p, nb::handle axis,
                                   nb::handle eps) {
  return {.p = read_order(call.argument("p", p)),
          .axes = read_axes(call.argument("axis", axis)),
          .eps = read_real(call.argument("eps", eps))};
}

LrnOptions read_lrn_options(const Call& call, nb::handle alpha, nb::handle beta, nb::handle bias,
                            nb::handle axis, nb::handle even_window) {
  return {.alpha = read_real(call.argument("alpha", alpha)),
          .beta = read_real(call.argument("beta", beta)),
          .bias = read_real(call.argument("bias", bias)),
          .axis = read_integer(call.argument("axis", axis)),
          .even_window = read_even_window(call.argument("even_window", even_window))};
}

}  // namespace normkit::python
