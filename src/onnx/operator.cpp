#include "onnx/operator.hpp"

#include <algorithm>
#include <utility>

#include "core/backend.hpp"
#include "core/call.hpp"
#include "normkit/memory.hpp"
#include "onnx/listing.hpp"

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

Buffer allocate_temporaries(std::string_view op_type, std::size_t bytes, Device device) {
  try {
    return Buffer(bytes, device);
  } catch (const Error& error) {
    fail(error.code(), op_type, "no memory on ", device, " for temporaries of ", bytes, " bytes");
  }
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
void Operator::check_memory(const Inputs& inputs, const Outputs& outputs,
                            const Context& context) const {
  const auto is_updated_in_place = [&](std::size_t input) {
    for (std::size_t i = 0; i < has_output_.size(); ++i) {
      if (has_output_[i] && outputs_[i].updates == input) {
        return is_same_tensor(required_at(outputs, i), required_at(inputs, input));
      }
    }
    return false;
  };
  Call call(op_type_, {input_name(0), required_at(inputs, 0)});
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] && !is_updated_in_place(i)) call.admit({input_name(i), required_at(inputs, i)});
  }
  for (std::size_t i = 0; i < has_output_.size(); ++i) {
    if (has_output_[i]) call.admit({outputs_[i].name, required_at(outputs, i)}, i == 0);
  }
  call.admit_scratch(context.scratch, context.scratch_bytes);
}

void Operator::run(const Inputs& inputs, const Outputs& outputs, const Context& context) const {
  check_outputs(outputs, infer(inputs));
  check_memory(inputs, outputs, context);
  const Device device = required_at(inputs, 0).device;
  Steps steps(op_type_, inputs, outputs, device, context);
  if (is_one_call(inputs) && context.scratch == nullptr) {
    steps.begin(nullptr, context);
    return compute(inputs, outputs, steps);
  }
  compute(inputs, outputs, steps);
  if (context.required_scratch_bytes != nullptr) {
    *context.required_scratch_bytes = steps.total_bytes();
    return;
  }
  require_scratch(op_type_, context, steps.total_bytes());

  const std::size_t bytes = steps.temporary_bytes();
  Context remainder = with_allocated_scratch(op_type_, context, steps.total_bytes());
  void* const scratch = remainder.scratch;
  Buffer owned;
  if (scratch != nullptr) {
    remainder.scratch = static_cast<std::byte*>(scratch) + bytes;
    remainder.scratch_bytes -= bytes;
  } else if (bytes != 0) {
    if (device.kind == DeviceKind::cuda) {
      refuse("scratch is null, but on ", device, " this node needs ", steps.total_bytes(),
             " bytes of it for temporaries");
    }
    owned = allocate_temporaries(op_type_, bytes, device);
  }
  steps.begin(scratch != nullptr ? scratch : owned.data(), remainder);
  compute(inputs, outputs, steps);
}

}  // namespace normkit::onnx
