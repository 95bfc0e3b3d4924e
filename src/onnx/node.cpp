#include <array>

#include "normkit/onnx.hpp"
#include "onnx/listing.hpp"
#include "onnx/operator.hpp"
#include "onnx/runtime_nodes.hpp"

namespace normkit::onnx {
namespace {

struct Entry {
  std::string_view op_type;
  int first_opset;
  Parsed (*parse)(const Definition&);
  bool is_in_runtime_domain = false;
};

constexpr std::array<Entry, 11> kOperators = {{
    {"BatchNormalization", 7, parse_batch_normalization},
    {"GroupNormalization", 18, parse_group_normalization},
    {"InstanceNormalization", 6, parse_instance_normalization},
    {"LayerNormalization", 17, parse_layer_normalization},
    {"LpNormalization", 1, parse_lp_normalization},
    {"LRN", 1, parse_lrn},
    {"MeanVarianceNormalization", 9, parse_mean_variance_normalization},
    {"RMSNormalization", 23, parse_rms_normalization},
    {"SimplifiedLayerNormalization", 1, parse_simplified_layer_normalization},
    {"SkipLayerNormalization", 1, parse_skip_normalization, true},
    {"SkipSimplifiedLayerNormalization", 1, parse_skip_normalization, true},
}};

const Entry& entry_for(std::string_view op_type) {
  for (const Entry& entry : kOperators) {
    if (entry.op_type == op_type) return entry;
  }
  fail(ErrorCode::invalid_value, "onnx", "operator '", op_type, "' is unknown; normkit runs only ",
       listing(op_types()));
}

}  // namespace

std::vector<std::string> op_types() {
  std::vector<std::string> names;
  names.reserve(kOperators.size());
  for (const Entry& entry : kOperators) names.emplace_back(entry.op_type);
  return names;
}

Node::Node(std::string_view op_type, int opset, const NodeOptions& options) {
  const Entry& entry = entry_for(op_type);
  const bool is_in_onnx = options.domain.empty() || options.domain == "ai.onnx";
  if (entry.is_in_runtime_domain ? options.domain != kRuntimeDomain : !is_in_onnx) {
    fail(ErrorCode::invalid_value, op_type, "domain is '", options.domain, "', but must be '",
         entry.is_in_runtime_domain ? kRuntimeDomain : "' or 'ai.onnx", "'");
  }
  if (opset < entry.first_opset) {
    fail(ErrorCode::invalid_value, op_type, "opset is ", opset, ", but must be at least ",
         entry.first_opset);
  }
  Attributes attributes(op_type, options.attributes);
  operator_ = entry.parse({entry.op_type, opset, options.outputs, attributes});
  attributes.refuse_unknown(opset);
}

std::vector<std::string> Node::input_names() const { return operator_->input_names(); }
std::vector<std::string> Node::output_names() const { return operator_->output_names(); }

Outputs Node::infer(const Inputs& inputs) const { return operator_->infer(inputs); }

void Node::run(const Inputs& inputs, const Outputs& outputs, const Context& context) const {
  operator_->run(inputs, outputs, context);
}

}  // namespace normkit::onnx
