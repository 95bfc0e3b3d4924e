// ONNX's normalization nodes, run by the operators. Nothing here needs ONNX's own libraries.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "normkit/context.hpp"
#include "normkit/export.h"
#include "normkit/tensor.hpp"

namespace normkit::onnx {

struct Attribute {
  /// INT, FLOAT, INTS, FLOATS or STRING. `std::monostate` stands for any other type, so that it is
  /// refused by name.
  using Value = std::variant<std::monostate, std::int64_t, double, std::vector<std::int64_t>,
                             std::vector<double>, std::string>;

  std::string name;
  Value value;
};

struct NodeOptions {
  std::vector<Attribute> attributes = {};
  /// For each output in the operator's order, whether the node has it. The first is required.
  std::vector<bool> outputs = {true};
  /// ONNX's own, "" or "ai.onnx", or "com.microsoft" for the Skip forms.
  std::string domain = {};
};

/// In the operator's order. An omitted tensor is `std::nullopt`, or is left off the end.
using Inputs = std::vector<std::optional<TensorView>>;
using Outputs = std::vector<std::optional<MutableTensorView>>;

/// The operators that `Node` knows: "LayerNormalization" and so on.
NORMKIT_API std::vector<std::string> op_types();

class Operator;

/// A parsed node. It is immutable and cheap to copy, and any number of threads may run it at once.
class NORMKIT_API Node {
 public:
  /// `opset` is the model's. An unknown operator, or an unknown or bad attribute, throws `Error`.
  Node(std::string_view op_type, int opset, const NodeOptions& options = {});

  /// ONNX's names for all that the operator can take and give at this opset.
  [[nodiscard]] std::vector<std::string> input_names() const;
  [[nodiscard]] std::vector<std::string> output_names() const;

  /// Checks the inputs' dtypes and shapes, and describes a dense tensor for each of the node's
  /// outputs, the first in the first input's memory order. No `data` is read, and none is set.
  [[nodiscard]] Outputs infer(const Inputs& inputs) const;

  /// The outputs have the inferred dtypes and shapes, and any strides. The first may be exactly the
  /// first input, and a running statistic exactly the input that it updates.
  ///
  /// Some nodes need temporaries, which count as scratch memory. On a GPU such a node is refused
  /// unless `context.scratch` is given, since freeing memory there would wait for the device.
  void run(const Inputs& inputs, const Outputs& outputs, const Context& context = {}) const;

 private:
  std::shared_ptr<const Operator> operator_;
};

}  // namespace normkit::onnx
