// What the ONNX operators share: a signature, and the checks that follow from it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "normkit/onnx.hpp"
#include "onnx/attributes.hpp"
#include "onnx/steps.hpp"

namespace normkit::onnx {

struct Input {
  const char* name;
  /// The input whose dtype this one must have, which is itself if it may have any float type.
  std::size_t typed_as = 0;
  bool is_optional = false;
};

struct Output {
  const char* name;
  /// The input that this may be in place of. The first output always may be the first input.
  std::optional<std::size_t> updates = std::nullopt;
};

/// A node that is being parsed.
struct Definition {
  std::string_view op_type;
  int opset;
  const std::vector<bool>& outputs;
  Attributes& attributes;
};

/// The tensor at `index`, or none if it is omitted or left off the end.
template <class View>
std::optional<View> optional_at(const std::vector<std::optional<View>>& tensors,
                                std::size_t index) {
  return index < tensors.size() ? tensors[index] : std::nullopt;
}

/// A tensor that has been checked to be there.
template <class View>
const View& required_at(const std::vector<std::optional<View>>& tensors, std::size_t index) {
  return *tensors[index];  // NOLINT(bugprone-unchecked-optional-access)
}

class Operator {
 public:
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  [[nodiscard]] std::vector<std::string> input_names() const;
  [[nodiscard]] std::vector<std::string> output_names() const;
  [[nodiscard]] Outputs infer(const Inputs& inputs) const;
  void run(const Inputs& inputs, const Outputs& outputs, const Context& context) const;

 protected:
  Operator(const Definition& node, std::vector<Input> inputs, std::vector<Output> outputs);

  /// Checks the shapes of inputs whose presence and dtypes fit the signature.
  virtual void check_shapes(const Inputs& inputs) const = 0;
  /// An output without its memory. Unless overridden, it is like the first input.
  [[nodiscard]] virtual MutableTensorView describe(std::size_t output, const Inputs& inputs) const;
  virtual void compute(const Inputs& inputs, const Outputs& outputs, Steps& steps) const = 0;

  [[nodiscard]] std::string_view op_type() const { return op_type_; }
  [[nodiscard]] const char* input_name(std::size_t index) const { return inputs_[index].name; }
  /// The name of the first output after Y that the node has, or null.
  [[nodiscard]] const char* first_extra_output() const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::invalid_value, op_type_, parts...);
  }

 private:
  void check_signature(const Inputs& inputs) const;
  void check_outputs(const Outputs& outputs, const Outputs& inferred) const;
  void admit(Call& call, const Inputs& inputs, const Outputs& outputs) const;

  std::string_view op_type_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<bool> has_output_;
};

using Parsed = std::shared_ptr<const Operator>;

Parsed parse_layer_normalization(const Definition& node);
Parsed parse_rms_normalization(const Definition& node);
Parsed parse_simplified_layer_normalization(const Definition& node);
Parsed parse_lp_normalization(const Definition& node);
Parsed parse_mean_variance_normalization(const Definition& node);

Parsed parse_lrn(const Definition& node);
Parsed parse_group_normalization(const Definition& node);
Parsed parse_instance_normalization(const Definition& node);
Parsed parse_batch_normalization(const Definition& node);

Parsed parse_skip_normalization(const Definition& node);

}  // namespace normkit::onnx
