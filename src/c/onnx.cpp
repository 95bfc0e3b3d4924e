#include "normkit/onnx.hpp"

#include "c/arguments.hpp"
#include "normkit/normkit.h"

namespace onnx = normkit::onnx;
using normkit::c::Arguments;
using normkit::c::enter;

struct normkit_onnx_node {
  onnx::Node parsed;
};

namespace {

template <class T>
std::vector<T> values_of(const Arguments& in, const normkit_argument& given) {
  const std::span values = in.list(given.name, static_cast<const T*>(given.value), given.count);
  return {values.begin(), values.end()};
}

onnx::Attribute::Value value_of(const Arguments& in, const normkit_argument& given) {
  switch (given.type) {
    case NORMKIT_ARGUMENT_INT:
      return *static_cast<const std::int64_t*>(given.value);
    case NORMKIT_ARGUMENT_DOUBLE:
      return *static_cast<const double*>(given.value);
    case NORMKIT_ARGUMENT_STRING:
      return std::string(static_cast<const char*>(given.value));
    case NORMKIT_ARGUMENT_INTS:
      return values_of<std::int64_t>(in, given);
    case NORMKIT_ARGUMENT_DOUBLES:
      return values_of<double>(in, given);
    default:
      return {};  // The node refuses it by name.
  }
}

template <class Views>
Views views_of(const Arguments& in, const char* name, const normkit_tensor* const* given,
               size_t count) {
  Views views;
  for (const normkit_tensor* tensor : in.list(name, given, count)) {
    auto& view = views.emplace_back();
    if (tensor != nullptr) view = in.tensor(name, tensor);
  }
  return views;
}

}  // namespace

normkit_status normkit_onnx_create_node(const char* op_type, const char* domain, int opset,
                                        const normkit_argument* attributes, size_t attribute_count,
                                        uint32_t outputs, normkit_onnx_node** node) {
  return enter("onnx_create_node", [&](const Arguments& in) {
    *in.require("node", node) = nullptr;
    onnx::NodeOptions options = {.outputs = {}, .domain = domain == nullptr ? "" : domain};
    for (const normkit_argument& given : in.named("attributes", attributes, attribute_count))
      options.attributes.push_back({.name = given.name, .value = value_of(in, given)});
    for (uint32_t bits = outputs; bits != 0; bits >>= 1U)
      options.outputs.push_back((bits & 1U) != 0);
    *node = new normkit_onnx_node{onnx::Node(in.require("op_type", op_type), opset, options)};
  });
}

void normkit_onnx_destroy_node(normkit_onnx_node* node) { delete node; }

normkit_status normkit_onnx_describe_result(const normkit_onnx_node* node,
                                            const normkit_tensor* const* inputs, size_t input_count,
                                            size_t output, normkit_layout* layout) {
  return enter("onnx_describe_result", [&](const Arguments& in) {
    const onnx::Node& parsed = in.require("node", node)->parsed;
    const auto results = parsed.infer(views_of<onnx::Inputs>(in, "inputs", inputs, input_count));
    const auto result = output < results.size() ? results[output] : std::nullopt;
    if (!result)
      in.refuse("output", " is " + std::to_string(output) + ", but must be one that the node has");
    in.write_layout(layout, *result);
  });
}

normkit_status normkit_onnx_run(const normkit_onnx_node* node, const normkit_tensor* const* inputs,
                                size_t input_count, const normkit_tensor* const* outputs,
                                size_t output_count, const normkit_context* context) {
  return enter("onnx_run", [&](const Arguments& in) {
    const onnx::Node& parsed = in.require("node", node)->parsed;
    parsed.run(views_of<onnx::Inputs>(in, "inputs", inputs, input_count),
               views_of<onnx::Outputs>(in, "outputs", outputs, output_count), in.context(context));
  });
}
