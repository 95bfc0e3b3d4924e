// An ONNX node, whose arguments are named "input X", "attribute axis" and "output Y".
// An output that is only described is `true`, beside "shape of output Y" and "dtype of output Y".
#include "normkit/onnx.hpp"

#include <algorithm>

#include "call.hpp"
#include "core/fail.hpp"
#include "onnx/listing.hpp"

namespace normkit::js {
namespace {

using Kind = Value::Kind;

/// So that `inputMean` stands for `input_mean`, and `x` for `X`.
std::string folded(std::string_view name) {
  std::string result;
  for (const char letter : name) {
    if (letter != '_')
      result += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
  }
  return result;
}

/// The arguments that start with `prefix`, in the order of `names`.
std::vector<const Value*> arrange(Call& call, std::string_view prefix,
                                  const std::vector<std::string>& names) {
  std::vector<const Value*> values(names.size());
  for (const Value& value : call.arguments().all()) {
    if (!value.name.starts_with(prefix)) continue;
    const auto found = std::ranges::find(names, folded(value.name.substr(prefix.size())), folded);
    if (found == names.end()) {
      fail(ErrorCode::invalid_value, call.operation(), value.name,
           " is unknown; the operator has only ", onnx::listing(names));
    }
    const Value*& place = values[found - names.begin()];
    if (place != nullptr)
      fail(ErrorCode::invalid_value, call.operation(), value.name, " repeats ", place->name);
    place = &value;
  }
  return values;
}

onnx::Attribute::Value attribute_of(const Value& value) {
  if (value.kind == Kind::text) return value.text;
  if (value.kind == Kind::tensor || value.kind == Kind::other) return {};
  const bool is_whole = std::ranges::all_of(value.numbers, is_integer);
  if (value.kind != Kind::list) {
    if (is_whole) return static_cast<std::int64_t>(value.numbers[0]);
    return value.numbers[0];
  }
  if (is_whole) return std::vector<std::int64_t>(value.numbers.begin(), value.numbers.end());
  return std::vector<double>(value.numbers.begin(), value.numbers.end());
}

bool is_wanted(Call& call, const Value* given, bool by_default) {
  if (given == nullptr) return by_default;
  if (given->kind != Kind::tensor && given->kind != Kind::flag)
    call.arguments().refuse_type(*given, "a tensor, a { shape, dtype }, true or false");
  return given->kind == Kind::tensor || given->numbers[0] != 0;
}

void check_description(Call& call, const Value& given, const MutableTensorView& inferred) {
  Arguments& arguments = call.arguments();
  const auto refuse = [&](const Value& value, const std::string& found, const std::string& right) {
    fail(ErrorCode::invalid_value, call.operation(), value.name, " is ", found, ", but must be ",
         right);
  };
  for (const Value& value : arguments.all()) {
    if (value.name == "shape of " + given.name) {
      if (value.kind != Kind::list) arguments.refuse_type(value, "an array of numbers");
      const Dims shape = arguments.integers(value.name, value.numbers);
      if (shape != inferred.shape) refuse(value, join(shape), join(inferred.shape));
    } else if (value.name == "dtype of " + given.name) {
      if (value.kind != Kind::text) arguments.refuse_type(value, "a string");
      if (value.text != join(inferred.dtype)) refuse(value, value.text, join(inferred.dtype));
    }
  }
}

}  // namespace

void run_onnx_node(Call& call, int opset) {
  constexpr std::string_view kAttribute = "attribute ";
  Arguments& arguments = call.arguments();
  onnx::NodeOptions options;
  options.domain = arguments.require("domain").text;
  bool is_training = false;
  for (const Value& value : arguments.all()) {
    if (!value.name.starts_with(kAttribute)) continue;
    options.attributes.push_back({value.name.substr(kAttribute.size()), attribute_of(value)});
    const auto* const number = std::get_if<std::int64_t>(&options.attributes.back().value);
    is_training |= value.name == "attribute training_mode" && number != nullptr && *number == 1;
  }
  const onnx::Node bare(call.operation(), opset, options);
  const std::vector<std::string> names = bare.output_names();
  const std::vector<const Value*> given = arrange(call, "output ", names);

  bool gives_all = false;
  arguments.read("all", gives_all);
  // BatchNormalization's further outputs would change what it computes.
  if (call.operation() == "BatchNormalization") gives_all = is_training;
  if (!is_wanted(call, given[0], true))
    fail(ErrorCode::invalid_value, call.operation(), given[0]->name, " is false, but is required");
  for (std::size_t i = 1; i < names.size(); ++i)
    options.outputs.push_back(is_wanted(call, given[i], gives_all));
  const onnx::Node node(call.operation(), opset, options);

  onnx::Inputs inputs;
  const std::vector<const Value*> values = arrange(call, "input ", node.input_names());
  for (const Value* const value : values) {
    inputs.emplace_back();
    if (value != nullptr) inputs.back() = arguments.tensor(*value);
  }
  onnx::Outputs outputs = node.infer(inputs);
  const MutableTensorView x = arguments.tensor(*values[0]);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::optional<MutableTensorView>& output = outputs[i];
    if (!output) continue;
    if (given[i] != nullptr) check_description(call, *given[i], *output);
    const Value* const out =
        given[i] != nullptr && given[i]->kind == Kind::tensor ? given[i] : nullptr;
    output = call.output(names[i], *output, out, i == 0 ? &x : nullptr);
  }
  node.run(inputs, outputs);
}

}  // namespace normkit::js
