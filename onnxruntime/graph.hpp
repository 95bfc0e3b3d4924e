// Views of the host's graph, which last as long as the call that lends it.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "api.hpp"
#include "normkit/onnx.hpp"

namespace normkit::ort {

class Node;

/// A tensor in the graph. One that converts to false is omitted, and answers nothing else.
class Value {
 public:
  explicit Value(const OrtValueInfo* handle = nullptr) : handle_(handle) {}
  explicit operator bool() const { return handle_ != nullptr; }
  bool operator==(const Value&) const = default;

  [[nodiscard]] std::string name() const;
  /// None if it is unknown, or one that normkit lacks.
  [[nodiscard]] std::optional<DType> dtype() const;
  /// None if the rank is unknown. An unknown length is −1. Too high a rank throws `Error`.
  [[nodiscard]] std::optional<Dims> shape() const;
  /// Its elements, if no run can change them.
  [[nodiscard]] std::optional<TensorView> constant() const;

  [[nodiscard]] Node producer() const;
  /// Once for each use, which includes those inside a node's subgraphs.
  [[nodiscard]] std::vector<Node> consumers() const;
  [[nodiscard]] bool is_graph_output() const;

 private:
  [[nodiscard]] const OrtTensorTypeAndShapeInfo* tensor_info() const;

  const OrtValueInfo* handle_;
};

/// One that converts to false stands for no node, of which only `is` may be asked.
class Node {
 public:
  explicit Node(const OrtNode* handle = nullptr) : handle_(handle) {}
  explicit operator bool() const { return handle_ != nullptr; }
  bool operator==(const Node&) const = default;

  [[nodiscard]] const OrtNode* handle() const { return handle_; }
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] std::string_view op_type() const;
  [[nodiscard]] std::string_view domain() const;
  /// The one that last changed the operator.
  [[nodiscard]] int opset() const;
  /// Whether it is this operator of the default domain.
  [[nodiscard]] bool is(std::string_view op_type) const;
  /// Whether a provider has taken it.
  [[nodiscard]] bool is_assigned() const;

  [[nodiscard]] std::vector<Value> inputs() const;
  [[nodiscard]] std::vector<Value> outputs() const;
  [[nodiscard]] Value input(std::size_t index) const;
  [[nodiscard]] Value output() const { return outputs().at(0); }
  [[nodiscard]] std::vector<onnx::Attribute> attributes() const;

 private:
  const OrtNode* handle_;
};

/// Each comes after those that it depends on.
std::vector<Node> nodes_of(const OrtGraph* graph);

/// The attribute of this name, if it is there and has this type.
template <class Type>
std::optional<Type> find_attribute(const std::vector<onnx::Attribute>& attributes,
                                   std::string_view name) {
  for (const onnx::Attribute& attribute : attributes) {
    const Type* value = std::get_if<Type>(&attribute.value);
    if (attribute.name == name && value != nullptr) return *value;
  }
  return std::nullopt;
}

}  // namespace normkit::ort
