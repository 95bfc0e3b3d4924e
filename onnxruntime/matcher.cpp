#include "matcher.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include "core/element.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

/// The value of a constant of one element, if broadcasting it against `other` changes no shape.
std::optional<double> scalar_beside(const Value& value, const Value& other) {
  const std::optional<TensorView> constant = value.constant();
  if (!constant || element_count(constant->shape) != 1) return std::nullopt;
  if (constant->shape.size() > other.shape().value_or(Dims{1}).size()) return std::nullopt;
  return read_number(constant->data, constant->dtype, 0);
}

std::vector<std::int64_t> axes_of(const Node& reduction) {
  const Value input = reduction.input(1);
  if (!input) {
    return find_attribute<std::vector<std::int64_t>>(reduction.attributes(), "axes")
        .value_or(std::vector<std::int64_t>());
  }
  const std::optional<TensorView> constant = input.constant();
  if (!constant || constant->dtype != DType::int64) return {};
  const auto* first = static_cast<const std::int64_t*>(constant->data);
  return {first, first + element_count(constant->shape)};
}

}  // namespace

std::vector<std::pair<Value, Value>> both_orders(const Node& node) {
  const std::vector<Value> inputs = node.inputs();
  if (inputs.size() != 2) return {};
  return {{inputs[0], inputs[1]}, {inputs[1], inputs[0]}};
}

std::optional<Dims> canonical_axes(std::vector<std::int64_t> axes, const Value& of) {
  if (axes.empty()) return std::nullopt;
  if (const std::optional<Dims> shape = of.shape()) {
    for (std::int64_t& axis : axes) {
      if (axis < -shape->size() || axis >= shape->size()) return std::nullopt;
      if (axis >= 0) axis -= shape->size();
    }
  }
  std::ranges::sort(axes);
  const bool mixes_signs = axes.front() < 0 && axes.back() >= 0;
  if (mixes_signs || std::ranges::adjacent_find(axes) != axes.end()) return std::nullopt;
  return Dims(std::span<const std::int64_t>(axes));
}

bool Matcher::holds(const Node& node) const {
  return std::ranges::find(nodes_, node) != nodes_.end();
}

void Matcher::keep(const Node& node) {
  if (!holds(node)) nodes_.push_back(node);
}

Node Matcher::produced_by(std::string_view op_type, const Value& value) {
  const Node node = value ? value.producer() : Node();
  if (!node.is(op_type)) return Node();
  keep(node);
  return node;
}

Value Matcher::operand_of(std::string_view op_type, const Value& value) {
  const Node node = produced_by(op_type, value);
  return node ? node.input(0) : Value();
}

std::optional<WithConstant> Matcher::with_constant(std::string_view op_type, const Value& value) {
  return attempt([&]() -> std::optional<WithConstant> {
    const Node node = produced_by(op_type, value);
    if (!node) return std::nullopt;
    for (const auto& [operand, other] : both_orders(node)) {
      if (const auto constant = scalar_beside(other, operand)) return {{operand, *constant}};
      if (op_type != "Add" && op_type != "Mul" && op_type != "Max") break;
    }
    return std::nullopt;
  });
}

Value Matcher::base_of(const Value& value, double exponent) {
  if (const Value base = exponent == 0.5 ? operand_of("Sqrt", value) : Value()) return base;
  return attempt([&] {
    if (const Node square = exponent == 2 ? produced_by("Mul", value) : Node()) {
      return square.input(0) == square.input(1) ? square.input(0) : Value();
    }
    const std::optional<WithConstant> power = with_constant("Pow", value);
    return power && power->constant == exponent ? power->operand : Value();
  });
}

Value Matcher::denominator_of(const Value& value) {
  if (const Value denominator = operand_of("Reciprocal", value)) return denominator;
  return attempt([&] {
    const Node division = produced_by("Div", value);
    const bool inverts = division && scalar_beside(division.input(0), division.input(1)) == 1;
    return inverts ? division.input(1) : Value();
  });
}

std::optional<WithConstant> Matcher::clamped(const Value& value) {
  if (auto maximum = with_constant("Max", value)) return maximum;
  return attempt([&]() -> std::optional<WithConstant> {
    const Node clip = produced_by("Clip", value);
    if (!clip || clip.input(2)) return std::nullopt;
    // Before opset 11 the limits are attributes, and the upper one defaults to this.
    constexpr double kNoLimit = std::numeric_limits<float>::max();
    const std::vector<onnx::Attribute> limits = clip.attributes();
    if (find_attribute<double>(limits, "max").value_or(kNoLimit) < kNoLimit) return std::nullopt;
    const std::optional<double> least = clip.input(1) ? scalar_beside(clip.input(1), clip.input(0))
                                                      : find_attribute<double>(limits, "min");
    if (!least) return std::nullopt;
    return {{clip.input(0), *least}};
  });
}

std::optional<Reduction> Matcher::reduced(std::string_view op_type, const Value& value) {
  return attempt([&]() -> std::optional<Reduction> {
    const Node node = produced_by(op_type, value);
    if (!node || find_attribute<std::int64_t>(node.attributes(), "keepdims").value_or(1) != 1) {
      return std::nullopt;
    }
    const std::vector<std::int64_t> written = axes_of(node);
    const std::optional<Dims> axes = canonical_axes(written, node.input(0));
    if (!axes) return std::nullopt;
    return {{node.input(0), *axes, Dims(written)}};
  });
}

}  // namespace normkit::ort
