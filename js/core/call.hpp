// One call from TypeScript: its arguments, and the results that it makes.
#pragma once

#include <string>
#include <string_view>

#include "arguments.hpp"

namespace normkit::js {

class Call {
 public:
  Call(std::string operation, Reader& request, Reader& places, Arena& arena)
      : operation_(std::move(operation)),
        arena_(arena),
        arguments_(operation_, request, places, arena) {}

  [[nodiscard]] std::string_view operation() const { return operation_; }
  Arguments& arguments() { return arguments_; }

  /// The tensor `given`, or else a new one that is as `described`. That may take the place of the
  /// input `replaceable`, which the operator must allow.
  MutableTensorView output(std::string_view name, MutableTensorView described,
                           const Value* given = nullptr,
                           const MutableTensorView* replaceable = nullptr);

  /// Makes any tensor a result. `given` is the number of the argument that it goes into, or -1.
  MutableTensorView report(std::string_view name, const MutableTensorView& view, Index given = -1);

  [[nodiscard]] const Writer& results() const { return results_; }

 private:
  std::string operation_;
  Arena& arena_;
  Arguments arguments_;
  Writer results_;
};

/// By the name that the core's messages use, such as "layer_norm".
void run_operator(Call& call);
/// The operation is the node's type.
void run_onnx_node(Call& call, int opset);

}  // namespace normkit::js
