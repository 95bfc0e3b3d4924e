// Parses an ONNX node from drawn attributes, infers its outputs and runs it.
#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "normkit/error.hpp"
#include "normkit/onnx.hpp"
#include "trial.hpp"

namespace normkit::fuzz {
namespace {

using Value = onnx::Attribute::Value;

struct Schema {
  std::string_view op_type;
  std::vector<std::string_view> attributes;
  std::size_t most_outputs = 1;
};

const std::vector<Schema>& schemas() {
  static const std::vector<Schema> all = {
      {"LayerNormalization", {"axis", "epsilon", "stash_type"}, 3},
      {"RMSNormalization", {"axis", "epsilon", "stash_type"}},
      {"LpNormalization", {"axis", "p"}},
      {"MeanVarianceNormalization", {"axes", "epsilon"}},
      {"LRN", {"size", "alpha", "beta", "bias"}},
      {"GroupNormalization", {"num_groups", "epsilon", "stash_type"}},
      {"InstanceNormalization", {"epsilon"}},
      {"BatchNormalization", {"epsilon", "momentum", "training_mode"}, 3},
      {"BatchNormalization", {"epsilon", "momentum", "spatial"}, 5},
  };
  return all;
}

Value fitting_value(Trial& trial, std::string_view name) {
  Choices& choose = trial.choose;
  if (name == "axis") return trial.axis();
  if (name == "num_groups") return trial.groups();
  if (name == "size") return trial.window();
  if (name == "p") return choose.mostly(choose.among<std::int64_t>({2, 1}));
  if (name == "stash_type") return choose.mostly(choose.among<std::int64_t>({1, 10, 11, 16}));
  if (name == "beta" || name == "momentum") return choose.real(0.75);
  if (name == "epsilon" || name == "alpha" || name == "bias") return trial.non_negative(1e-5);
  if (name != "axes") return choose.mostly(choose.among<std::int64_t>({1, 0}));
  const Dims axes = trial.axes();
  return std::vector(axes.begin(), axes.end());
}

Value any_value(Choices& choose) {
  const std::array<Value, 6> values = {
      Value(),          choose.extreme(),
      choose.real(1),   std::vector(choose.below(20), choose.extreme()),
      std::vector{1.0}, std::string("text")};
  return choose.among(values);
}

onnx::NodeOptions draw_options(Trial& trial, const Schema& schema) {
  Choices& choose = trial.choose;
  onnx::NodeOptions options;
  for (const std::string_view name : schema.attributes) {
    if (choose.below(3) == 2) continue;
    options.attributes.push_back(
        {std::string(name), choose.rarely() ? any_value(choose) : fitting_value(trial, name)});
  }
  if (choose.rarely()) {
    const std::string_view name = choose.among(choose.among(schemas()).attributes);
    options.attributes.push_back({std::string(name), any_value(choose)});
  }
  options.outputs.resize(choose.rarely() ? choose.below(7) : 1 + choose.below(schema.most_outputs));
  for (std::size_t i = 0; i < options.outputs.size(); ++i)
    options.outputs[i] = i == 0 ? !choose.rarely() : !choose.coin();
  if (choose.rarely()) options.domain = choose.among({"ai.onnx", "com.example"});
  return options;
}

std::int64_t integer(const onnx::NodeOptions& options, std::string_view name,
                     std::int64_t fallback) {
  for (const onnx::Attribute& attribute : options.attributes) {
    const auto* value = std::get_if<std::int64_t>(&attribute.value);
    if (attribute.name == name && value != nullptr) return *value;
  }
  return fallback;
}

/// The shape that fits every input after the first.
Dims parameter_shape(Trial& trial, std::string_view op_type, int opset,
                     const onnx::NodeOptions& options) {
  if (op_type == "GroupNormalization" && opset < 21) return {integer(options, "num_groups", 1)};
  if (integer(options, "spatial", 1) == 0) return select(trial.shape, {0}, false, false);
  if (op_type != "LayerNormalization" && op_type != "RMSNormalization") return {trial.length(1)};

  const int rank = trial.shape.size();
  const std::int64_t axis = std::clamp<std::int64_t>(integer(options, "axis", -1), -rank, rank);
  Dims trailing;
  std::uint64_t flattened = 1;
  for (auto each = static_cast<int>(axis < 0 ? axis + rank : axis); each < rank; ++each) {
    trailing.push_back(trial.shape[each]);
    flattened *= static_cast<std::uint64_t>(trial.shape[each]);
  }
  return trial.choose.among<Dims>(
      {trailing, {static_cast<std::int64_t>(flattened)}, trial.shape, {}});
}

onnx::Inputs draw_inputs(Trial& trial, std::size_t count, const Dims& shape) {
  Choices& choose = trial.choose;
  onnx::Inputs inputs(choose.rarely() ? choose.below(7) : count);
  DType dtype = trial.dtype;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // Where parameters may have types of their own, those come in pairs.
    if (i % 2 == 1 && choose.below(3) == 2) dtype = trial.float_type();
    if (!choose.rarely()) inputs[i] = trial.tensor(i == 0 ? trial.shape : shape, dtype, false).view;
  }
  return inputs;
}

onnx::Outputs draw_outputs(Trial& trial, const onnx::Outputs& inferred) {
  onnx::Outputs outputs;
  for (const auto& model : inferred) {
    auto& output = outputs.emplace_back();
    if (model && !trial.choose.rarely())
      output = trial.tensor(model->shape, model->dtype, true).view;
  }
  return outputs;
}

Outcome run(const onnx::Node& node, const onnx::Inputs& inputs, const onnx::Outputs& outputs,
            const normkit_context& context) {
  const auto threads = static_cast<int>(context.parallel_for_threads);
  try {
    node.run(inputs, outputs,
             {.scratch = context.scratch,
              .scratch_bytes = context.scratch_bytes,
              .required_scratch_bytes = context.required_scratch_bytes,
              .parallel_for = {.run = context.parallel_for, .threads = threads}});
  } catch (const Error& error) {
    return {static_cast<normkit_status>(error.code()), error.what()};
  }
  return {};
}

}  // namespace

void try_onnx_node(Trial& trial) {
  const Schema schema = trial.choose.among(schemas());
  const int opset = trial.choose.mostly(trial.choose.among({29, 23, 21, 18, 15, 14, 9, 7}));
  const onnx::NodeOptions options = draw_options(trial, schema);
  const Dims shape = parameter_shape(trial, schema.op_type, opset, options);
  try {
    const onnx::Node node(schema.op_type, opset, options);
    const onnx::Inputs inputs = draw_inputs(trial, node.input_names().size(), shape);
    const onnx::Outputs outputs = draw_outputs(trial, node.infer(inputs));
    trial.attempt([&](const auto& context) { return run(node, inputs, outputs, context); });
  } catch (const Error&) {  // Any other exception is a finding.
    trial.memory.require_unchanged();
  }
}

}  // namespace normkit::fuzz
