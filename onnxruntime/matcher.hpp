// Reads small formulas off the graph, backwards from their results.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "graph.hpp"

namespace normkit::ort {

/// A reduction that keeps its axes, and what it reduces.
struct Reduction {
  Value operand;
  /// Ascending, and counted from the end if the rank is known.
  Dims axes;
  /// These hold even if the model declares a wrong rank.
  Dims written_axes;
};

/// A value, and a constant that is combined with it.
struct WithConstant {
  Value operand;
  double constant;
};

/// Each method asks whether a value has some form. If so it returns the parts, and keeps the nodes
/// that it has read. If not it returns nothing, and the matcher is as it was.
class Matcher {
 public:
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] bool holds(const Node& node) const;
  void keep(const Node& node);

  /// Keeps the nodes that `match` reads only if its result converts to true.
  template <class Match>
  auto attempt(const Match& match) {
    const std::size_t count = nodes_.size();
    auto result = match();
    if (!result) nodes_.resize(count);
    return result;
  }

  /// The node of this operator that produces `value`.
  Node produced_by(std::string_view op_type, const Value& value);
  /// The a of op(a).
  Value operand_of(std::string_view op_type, const Value& value);
  /// op(a, c) for a scalar constant c, or op(c, a) if the operator is Add, Mul or Max.
  std::optional<WithConstant> with_constant(std::string_view op_type, const Value& value);
  /// The a of a to this power.
  Value base_of(const Value& value, double exponent);
  /// The a of 1 / a.
  Value denominator_of(const Value& value);
  /// max(a, c) for a scalar constant c.
  std::optional<WithConstant> clamped(const Value& value);
  std::optional<Reduction> reduced(std::string_view op_type, const Value& value);

 private:
  std::vector<Node> nodes_;
};

/// The operands of a commutative node, both ways round.
std::vector<std::pair<Value, Value>> both_orders(const Node& node);

/// `axes` as a `Reduction` has them, or none if they are invalid or may repeat.
std::optional<Dims> canonical_axes(std::vector<std::int64_t> axes, const Value& of);

}  // namespace normkit::ort
