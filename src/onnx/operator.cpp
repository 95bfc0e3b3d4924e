#include "onnx/operator.hpp"

#include <algorithm>
#include <utility>

#include "core/backend.hpp"
#include "onnx/listing.hpp"
#include "ops/call.hpp"

namespace normkit::onnx {
namespace {

template <class Port>
std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.emplace_back(port.name);
  return names;
}

bool is_same_tensor(const TensorView& a, const TensorView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides &&
         a.device == b.device;
}

}  // namespace

Operator::Operator(const Definition& node, std::vector<Input> inputs, std::vector<Output> outputs)
    : op_type_(node.op_type),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      has_output_(node.outputs) {
  if (has_output_.size() > outputs_.size()) {
    refuse("the node has ", has_output_.size(), " outputs, but at opset ", node.opset,
           " the operator has only ", listing(output_names()));
  }
  if (has_output_.empty() || !has_output_[0]) {
    refuse("output ", outputs_[0].name, " is omitted, but is required");
  }
}

std::vector<std::string> Operator::input_names() const { return names_of(inputs_); }
std::vector<std::string> Operator::output_names() const { return names_of(outputs_); }

const char* Operator::first_extra_output() const {
  for (std::size_t i = 1; i < has_output_.size(); ++i) {
    if (has_output_[i]) return outputs_[i].name;
  }
  return nullptr;
}

void Operator::check_signature(const Inputs& inputs) const {
  for (std::size_t i = inputs_.size(); i < inputs.size(); ++i) {
    if (inputs[i]) {
      refuse(i + 1, " inputs are given, but the operator has only ", listing(input_names()));
    }
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    if (i >= inputs.size() || !inputs[i]) {
      if (input.is_optional) continue;
      refuse("input ", input.name, " is omitted, but is required");
    }
    const DType dtype = required_at(inputs, i).dtype;
    const DType model = required_at(inputs, input.typed_as).dtype;
    if (dtype != model) {
      fail(ErrorCode::invalid_type, op_type_, input.name, " has dtype ", dtype, ", but must be ",
           model, ", as ", input_name(input.typed_as), " is");
    }
    if (!is_float(dtype)) {
      fail(ErrorCode::invalid_type, op_type_, input.name, " has dtype ", dtype,
           ", but must be float16, bfloat16, float32 or float64");
    }
  }
}

MutableTensorView Operator::describe(std::size_t /*output*/, const Inputs& inputs) const {
  const TensorView& x = required_at(inputs, 0);
  return {nullptr, x.dtype, x.shape, dense_strides_like(x), x.device};
}

Outputs Operator::infer(const Inputs& inputs) const {
  check_signature(inputs);
  check_shapes(inputs);
  Outputs outputs(has_output_.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (has_output_[i]) outputs[i] = describe(i, inputs);
  }
  return outputs;
}

void Operator::check_outputs(const Outputs& outputs, const Outputs& inferred) const {
  for (std::size_t i = 0; i < std::max(outputs.size(), inferred.size()); ++i) {
    const auto given = optional_at(outputs, i);
    const auto expected = optional_at(inferred, i);
    if (!expected) {
      if (given) refuse("output ", i, " is given, but the node was parsed without it");
      continue;
    }
    const char* name = outputs_[i].name;
    if (!given) refuse("output ", name, " is omitted, but the node was parsed with it");
    if (given->dtype != expected->dtype) {
      fail(ErrorCode::invalid_type, op_type_, name, " has dtype ", given->dtype, ", but must be ",
           expected->dtype);
    }
    if (given->shape != expected->shape) {
      refuse(name, " has shape ", given->shape, ", but must have shape ", expected->shape);
    }
  }
}

// Each step sees only some of the tensors, so none of them could find every overlap.
void Operator::admit(Call& call, const Inputs& inputs, const Outputs& outputs) const {
  const auto is_updated_in_place = [&](std::size_t input) {
    for (std::size_t i = 0; i < has_output_.size(); ++i) {
      if (has_output_[i] && outputs_[i].updates == input) {
        return is_same_tensor(required_at(outputs, i), required_at(inputs, input));
      }
    }
    return false;
  };
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] && !is_updated_in_place(i)) call.admit({input_name(i), required_at(inputs, i)});
  }
  for (std::size_t i = 0; i < has_output_.size(); ++i) {
    if (has_output_[i]) call.admit({outputs_[i].name, required_at(outputs, i)}, i == 0);
  }
}

void Operator::run(const Inputs& inputs, const Outputs& outputs, const Context& context) const {
  check_outputs(outputs, infer(inputs));
  Call call(op_type_, {input_name(0), required_at(inputs, 0)});
  admit(call, inputs, outputs);
  call.carry_out(context, [&](Plan& plan) {
    Steps steps(call, plan);
    compute(inputs, outputs, steps);
  });
}

}  // namespace normkit::onnx
