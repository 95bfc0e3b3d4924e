#include "tail.hpp"

#include <cmath>

#include "normkit/error.hpp"
#include "operators.hpp"

namespace normkit::ort {
namespace {

/// The runtime gives a constant factor to a MatMul, and a sum to a Conv, at no cost.
bool is_worth_taking(const Value& operand) {
  try {
    const std::optional<TensorView> constant = operand.constant();
    const bool is_scalar = constant && element_count(constant->shape) == 1;
    static_cast<void>(operand.shape());
    return !is_scalar && !operand.producer().is("Conv");
  } catch (const Error&) {
    return false;  // Its rank is too high.
  }
}

/// Returns the other operand.
Value absorb_operand(Matcher& group, std::string_view op_type, Value& y, const IsFree& is_free) {
  const Node node = sole_consumer(y, op_type, is_free);
  if (!node) return Value();
  const Value operand = node.input(node.input(0) == y ? 1 : 0);
  if (!is_worth_taking(operand)) return Value();
  group.keep(node);
  y = node.output();
  return operand;
}

std::optional<Ending> ending_of(const Node& node) {
  const std::vector<onnx::Attribute> attributes = node.attributes();
  const std::optional<double> alpha = find_attribute<double>(attributes, "alpha");
  if (node.is("Relu")) return {{Activation::relu}};
  if (node.is("Sigmoid")) return {{Activation::sigmoid}};
  if (node.is("Tanh")) return {{Activation::tanh}};
  if (node.is("Swish") && alpha.value_or(1) == 1) return {{Activation::silu}};
  if (node.is("LeakyRelu") && std::abs(alpha.value_or(0)) <= 1)
    return {{Activation::leaky_relu, alpha.value_or(0.01F)}};
  if (!node.is("Gelu")) return std::nullopt;
  const std::string form = find_attribute<std::string>(attributes, "approximate").value_or("none");
  if (form != "none" && form != "tanh") return std::nullopt;
  return {{form == "none" ? Activation::gelu : Activation::gelu_tanh}};
}

/// y · sigmoid(y), in place of y's two consumers.
Node silu_of(const Value& y, const std::vector<Node>& consumers, const IsFree& is_free) {
  for (const int i : {0, 1}) {
    const Node& gate = consumers[i];
    const Node& product = consumers[1 - i];
    if (gate.is("Sigmoid") && is_free(gate) && !y.is_graph_output() &&
        sole_consumer(gate.output(), "Mul", is_free) == product)
      return product;
  }
  return Node();
}

void absorb_activation(Matcher& group, Tail& tail, bool takes_relu, const IsFree& is_free) {
  const std::vector<Node> consumers = tail.result.consumers();
  Node last;
  std::optional<Ending> ending;
  if (consumers.size() == 2) {
    last = silu_of(tail.result, consumers, is_free);
    ending = {Activation::silu};
  } else if (consumers.size() == 1) {
    last = sole_consumer(tail.result, consumers[0].op_type(), is_free);
    if (last) ending = ending_of(last);
  }
  if (!last || !ending) return;
  if (!takes_relu && (last.is("Relu") || last.is("LeakyRelu"))) return;
  for (const Node& node : consumers) group.keep(node);
  tail.result = last.output();
  tail.ending = *ending;
}

}  // namespace

Node sole_consumer(const Value& value, std::string_view op_type, const IsFree& is_free) {
  const std::vector<Node> consumers = value.consumers();
  if (consumers.size() != 1 || value.is_graph_output()) return Node();
  const Node& node = consumers[0];
  return node.is(op_type) && node.opset() <= kLastOpset && is_free(node) ? node : Node();
}

// The runtime's Mul, Add and Relu are as fast as a copy, unless it must convert 16 bits for each.
// One of them costs less than a norm loses by leaving its plain kernel.
Tail match_tail(Matcher& group, const Value& y, NormKind kind, const IsFree& is_free) {
  const bool takes_all =
      kind == NormKind::given_statistics || size_of(y.dtype().value_or(DType::float32)) == 2;
  const auto operands = [&]() -> std::optional<Tail> {
    Tail tail = {y};
    tail.scale = absorb_operand(group, "Mul", tail.result, is_free);
    tail.shift = absorb_operand(group, "Add", tail.result, is_free);
    const bool is_modulation = kind == NormKind::over_axes && tail.scale && tail.shift;
    return takes_all || is_modulation ? std::optional(tail) : std::nullopt;
  };
  Tail tail = group.attempt(operands).value_or(Tail{y});
  absorb_activation(group, tail, takes_all || tail.result != y, is_free);
  return tail;
}

}  // namespace normkit::ort
