#include "guard.hpp"

#include <algorithm>
#include <cmath>

#include "formulas.hpp"
#include "normkit/error.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

Node producer_of_any_input(const Node& node, std::string_view op_type) {
  for (const Value& input : node ? node.inputs() : std::vector<Value>()) {
    if (input && input.producer().is(op_type)) return input.producer();
  }
  return Node();
}

Value before_cast(const Value& value) {
  return value.producer().is("Cast") ? value.producer().input(0) : value;
}

/// The runtime reads eps only from a float32 second operand, and otherwise takes its default.
bool has_readable_eps(const Node& addition, double eps) {
  const std::optional<TensorView> constant = addition.input(1).constant();
  if (constant && constant->dtype == DType::float32) return true;
  constexpr double kDefault = 1e-5F;
  const double rounding = addition.output().dtype() == DType::float16 ? 0x1p-25 : 0;
  return std::abs(eps - kDefault) <= rounding;
}

/// Whether a scale or a bias certainly has one element for each of a row of x.
bool fits_rows(const Value& parameter, const Value& x) {
  const Dims shape = x.shape().value_or(Dims());
  const std::int64_t width = length_from_end(shape, 1);
  return shape.size() > 1 && width > 0 && parameter.shape() == Dims{width};
}

/// The runtime takes a following Add's operand for the bias, unless its rank is not 1.
bool has_fitting_bias(const Value& product, const Value& x) {
  return std::ranges::all_of(product.consumers(), [&](const Node& next) {
    if (!next.is("Add")) return true;
    const Value bias = next.input(next.input(0) == product ? 1 : 0);
    return bias.shape().value_or(Dims()).size() != 1 || fits_rows(bias, x);
  });
}

bool is_fused_faithfully(const Node& addition, const Node& division, const Value& scale,
                         const Value& product) {
  Matcher matcher;
  const std::optional<Formula> formula = match_formula(matcher, division.output());
  if (!formula || formula->reduction.axes != Dims{-1} ||
      !has_readable_eps(addition, formula->eps) || !fits_rows(scale, formula->x)) {
    return false;
  }
  if (formula->statistic != AxisNorm::Statistic::moments) {
    // To the runtime any Sub of a ReduceMean centres x.
    const Node difference = before_cast(formula->x).producer();
    return !difference.is("Sub") || !producer_of_any_input(difference, "ReduceMean");
  }
  // The runtime drops the Casts on both sides of a LayerNorm.
  const Value source = before_cast(formula->x);
  return source == before_widening(matcher, formula->x) && source.dtype() == product.dtype() &&
         has_fitting_bias(product, formula->x);
}

bool has_float_result(const Node& node) {
  return is_float(node.output().dtype().value_or(DType::int64));
}

}  // namespace

bool completes_false_norm(const Node& node, const IsFree& is_free) {
  if (!node.is("Mul") || !has_float_result(node)) return false;
  return std::ranges::any_of(both_orders(node), [&](const std::pair<Value, Value>& operands) {
    const Node division = before_cast(operands.first).producer();
    if (!division.is("Div") || !is_free(division) || division.input(0).constant()) return false;
    const Node addition = producer_of_any_input(producer_of_any_input(division, "Sqrt"), "Add");
    return producer_of_any_input(addition, "ReduceMean") &&
           !is_fused_faithfully(addition, division, operands.second, node.output());
  });
}

Node addition_before(const Node& norm) {
  const bool has_skip_form = norm.is("LayerNormalization") || norm.is("RMSNormalization") ||
                             norm.is("SimplifiedLayerNormalization");
  const Node addition = has_skip_form ? norm.input(0).producer() : Node();
  if (!addition.is("Add") || !has_float_result(addition)) return Node();
  try {
    return addition.output().shape() ? addition : Node();
  } catch (const Error&) {
    return Node();  // The runtime's Skip forms take neither an unknown rank nor so high a one.
  }
}

void Arithmetic::run(const Invocation& invocation) const {
  const char* const operation = multiplies_ ? "Mul" : "Add";
  TensorView a = invocation.required_input(0);
  TensorView b = invocation.required_input(1);
  MutableTensorView result =
      invocation.required_output(0, broadcast_shape(operation, a.shape, b.shape));
  if (result.shape.empty()) result = {result.data, result.dtype, {1}};
  // The kernels are fastest with the repeated operand as their parameter.
  if (element_count(a.shape) < element_count(b.shape)) std::swap(a, b);
  std::optional<TensorView> weight;
  std::optional<TensorView> bias;
  (multiplies_ ? weight : bias) = broadcast(operation, "an operand", b, result.shape);
  multiply_add(broadcast(operation, "an operand", a, result.shape), weight, bias, result,
               invocation.context());
}

}  // namespace normkit::ort
