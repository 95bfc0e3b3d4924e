#include "operators.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "group_norm.hpp"
#include "guard.hpp"
#include "normkit/error.hpp"
#include "skip_norm.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

constexpr const char* kContrib = onnx::kRuntimeDomain;

constexpr std::array<Operator, 13> kOperators = {{
    {"", "BatchNormalization", kLastOpset},
    {"", "GroupNormalization", kLastOpset},
    {"", "InstanceNormalization", kLastOpset},
    {"", "LayerNormalization", kLastOpset},
    {"", "LpNormalization", kLastOpset},
    {"", "LRN", kLastOpset},
    {"", "MeanVarianceNormalization", kLastOpset},
    {"", "RMSNormalization", kLastOpset},
    {"", "SimplifiedLayerNormalization", 1},
    {kContrib, "GroupNorm", 1},
    {kContrib, "SkipGroupNorm", 1},
    {kContrib, "SkipLayerNormalization", 1},
    {kContrib, "SkipSimplifiedLayerNormalization", 1},
}};

// A kernel can ask the host for an attribute only by its name and type.
constexpr std::array kIntegerAttributes = {
    "activation", "axis", "channels_last", "groups",     "num_groups",
    "p",          "size", "spatial",       "stash_type", "training_mode"};
constexpr std::array kFloatAttributes = {"alpha", "beta", "bias", "epsilon", "momentum"};

/// A node, whether from the graph or from a kernel's information.
struct Description {
  std::string op_type;
  int opset = 0;
  std::vector<onnx::Attribute> attributes = {};
  Slots inputs = {};
  Slots outputs = {};

  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t fallback) const {
    return find_attribute<std::int64_t>(attributes, name).value_or(fallback);
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    throw Error(ErrorCode::invalid_value, op_type + ": " + reason);
  }

  [[nodiscard]] double epsilon(float fallback) const {
    const double eps = find_attribute<double>(attributes, "epsilon").value_or(fallback);
    if (!std::isfinite(eps) || eps < 0) refuse("attribute epsilon must be finite and at least 0");
    return eps;
  }
};

void add_slot(Slots& slots, bool is_present) {
  slots.push_back(is_present ? std::optional(slots.size()) : std::nullopt);
}

Description describe(const Node& node) {
  Description description = {std::string(node.op_type()), node.opset(), node.attributes()};
  for (const Value& input : node.inputs()) add_slot(description.inputs, bool(input));
  for (const Value& output : node.outputs()) add_slot(description.outputs, bool(output));
  return description;
}

Description describe(const OrtKernelInfo* node) {
  Description description = {ask_text(api().KernelInfo_GetOperatorType, node),
                             ask<int>(api().KernelInfo_GetOperatorSinceVersion, node)};
  for (const char* name : kIntegerAttributes) {
    if (std::int64_t value = 0; succeeded(api().KernelInfoGetAttribute_int64(node, name, &value))) {
      description.attributes.push_back({name, value});
    }
  }
  for (const char* name : kFloatAttributes) {
    if (float value = 0; succeeded(api().KernelInfoGetAttribute_float(node, name, &value))) {
      description.attributes.push_back({name, double{value}});
    }
  }
  const auto read_integers = api().KernelInfoGetAttributeArray_int64;
  if (std::size_t count = 0; succeeded(read_integers(node, "axes", nullptr, &count))) {
    std::vector<std::int64_t> axes(count);
    check(read_integers(node, "axes", axes.data(), &count));
    description.attributes.push_back({"axes", axes});
  }
  for (std::size_t i = 0; i < ask<std::size_t>(api().KernelInfo_GetInputCount, node); ++i) {
    add_slot(description.inputs, !ask_text(api().KernelInfo_GetInputName, node, i).empty());
  }
  for (std::size_t i = 0; i < ask<std::size_t>(api().KernelInfo_GetOutputCount, node); ++i) {
    add_slot(description.outputs, !ask_text(api().KernelInfo_GetOutputName, node, i).empty());
  }
  return description;
}

class StandardKernel final : public Kernel {
 public:
  explicit StandardKernel(onnx::Node node) : node_(std::move(node)) {}

  void run(const Invocation& invocation) const override {
    onnx::Inputs inputs(invocation.input_count());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = invocation.input(i);
    // Y always has the shape of X.
    if (const auto& x = inputs.at(0); x && invocation.output_count() == 1) {
      return node_.run(inputs, {invocation.required_output(0, x->shape)}, invocation.context());
    }
    onnx::Outputs outputs = node_.infer(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      auto& output = outputs[i];
      if (output) output = invocation.required_output(i, output->shape);
    }
    node_.run(inputs, outputs, invocation.context());
  }

 private:
  onnx::Node node_;
};

/// The node as the library runs it, unless the plug-in has a kernel of its own.
std::optional<onnx::Node> as_standard(const Description& node) {
  const std::vector<std::string> standard = onnx::op_types();
  if (node.op_type.starts_with("Skip") ||
      std::ranges::find(standard, node.op_type) == standard.end())
    return std::nullopt;
  onnx::NodeOptions options = {.attributes = node.attributes, .outputs = {}};
  for (const auto& slot : node.outputs) options.outputs.push_back(slot.has_value());
  // The runtime has the same operator at the opsets before ONNX's.
  const int opset = node.op_type == "LayerNormalization" ? std::max(node.opset, 17) : node.opset;
  return onnx::Node(node.op_type, opset, options);
}

PlacedKernel skip_layer_normalization(const Description& node) {
  return {std::make_shared<SkipNorm>(onnx::SkipForm(node.op_type),
                                     node.epsilon(onnx::SkipForm::kEpsilon)),
          node.inputs, node.outputs};
}

PlacedKernel group_norm(const Description& node) {
  const std::int64_t activation = node.integer("activation", 0);
  if (activation != 0 && activation != 1) node.refuse("attribute activation must be 0 or 1");
  return {std::make_shared<GroupNorm>(GroupNorm::Options{
              .operation = node.op_type,
              .groups = node.integer("groups", 0),
              .eps = node.epsilon(1e-5F),
              .activation = activation == 1 ? Activation::silu : Activation::none,
              .is_channels_last = node.integer("channels_last", 1) != 0}),
          node.inputs, node.outputs};
}

PlacedKernel kernel_for(const Description& node) {
  if (std::ranges::find(kGuardOperators, node.op_type) != kGuardOperators.end()) {
    return {std::make_shared<Arithmetic>(node.op_type == "Mul"), node.inputs, node.outputs};
  }
  if (std::optional<onnx::Node> standard = as_standard(node)) {
    return {std::make_shared<StandardKernel>(std::move(*standard)), node.inputs, node.outputs};
  }
  return node.op_type.ends_with("GroupNorm") ? group_norm(node) : skip_layer_normalization(node);
}

/// Checks the types, and as much of the shapes as is known before a run.
void rehearse(const onnx::Node& standard, const Node& node) {
  onnx::Inputs inputs;
  bool is_static = true;
  for (const Value& input : node.inputs()) {
    auto& view = inputs.emplace_back();
    if (!input) continue;
    const std::vector<std::int64_t> of_any_rank(kMaxRank, -1);
    Dims shape;
    for (const std::int64_t length : input.shape().value_or(Dims(of_any_rank))) {
      is_static = is_static && length >= 0;
      shape.push_back(length < 0 ? 1 : length);
    }
    view = TensorView(nullptr, input.dtype().value_or(DType::float32), shape);
  }
  try {
    static_cast<void>(standard.infer(inputs));
  } catch (const Error& error) {
    // Made-up lengths needn't fit other inputs.
    if (is_static || inputs.size() == 1 || error.code() == ErrorCode::invalid_type) throw;
  }
}

/// The runtime is lenient with these shapes, which dynamic lengths would hide from `rehearse`.
void require_standard_shapes(const Description& description, const Node& node) {
  const std::optional<Dims> x = node.input(0).shape();
  if (node.is("BatchNormalization") && description.opset < 9 && x && x->size() < 2) {
    description.refuse("X must have rank 2 or more");
  }
  if (!node.is("GroupNormalization")) return;
  const std::int64_t groups = description.integer("num_groups", 1);
  const std::int64_t channels = x && x->size() > 1 ? (*x)[1] : -1;
  const std::int64_t wanted = description.opset < 21 ? groups : channels;
  for (const Value& parameter : {node.input(1), node.input(2)}) {
    const Dims shape = parameter.shape().value_or(Dims{-1});
    const bool fits = shape.size() == 1 &&
                      (shape[0] < 0 || (wanted < 0 ? shape[0] % groups == 0 : shape[0] == wanted));
    if (!fits) description.refuse(parameter.name() + " must be a vector that fits X");
  }
}

/// The kernels for the runtime's operators convert no types, but for GroupNorm's parameters.
void require_kernel_types(const Description& description, const Node& node) {
  if (description.op_type.ends_with("GroupNorm")) return;
  for (const Value& input : node.inputs()) {
    if (input && input.dtype() != node.input(0).dtype()) {
      description.refuse("its inputs must have one type");
    }
  }
  const std::vector<Value> outputs = node.outputs();
  for (std::size_t i = 1; i < std::min<std::size_t>(outputs.size(), onnx::SkipForm::kSum); ++i) {
    if (outputs[i] && size_of(outputs[i].dtype().value_or(DType::float16)) == 2) {
      description.refuse("its statistics must be float32 or float64");
    }
  }
}

}  // namespace

std::span<const Operator> operators() { return kOperators; }

bool is_known_operator(const Node& node) {
  return std::ranges::any_of(kOperators, [&](const Operator& known) {
    return node.op_type() == known.op_type && node.domain() == known.domain &&
           node.opset() <= known.last_opset;
  });
}

void require_runnable(const Node& node) {
  const Description description = describe(node);
  for (const Value& input : node.inputs()) {
    if (!input) continue;
    if (!is_float(input.dtype().value_or(DType::int64))) {
      description.refuse("input " + input.name() + " must have a float type");
    }
    static_cast<void>(input.shape());
  }
  if (const std::optional<onnx::Node> standard = as_standard(description)) {
    require_standard_shapes(description, node);
    return rehearse(*standard, node);
  }
  require_kernel_types(description, node);
  kernel_for(description);
}

PlacedKernel kernel_for(const OrtKernelInfo* node) { return kernel_for(describe(node)); }

}  // namespace normkit::ort
