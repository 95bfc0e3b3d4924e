#include "blocked_layout.hpp"

#include <algorithm>
#include <array>

namespace normkit::ort {
namespace {

constexpr std::array kSources = {"Conv", "MaxPool", "AveragePool", "GlobalMaxPool",
                                 "GlobalAveragePool"};
/// These stay in the layout, or become part of a convolution.
constexpr std::array kCarriers = {
    "Add",       "Sum",  "Mul",  "Concat",      "BatchNormalization", "Resize", "Upsample", "Relu",
    "LeakyRelu", "Clip", "Tanh", "HardSigmoid", "HardSwish",          "Gelu",   "Sigmoid"};

}  // namespace

bool BlockedLayout::holds(const Value& value) const {
  return value && producers_.contains(value.producer().handle());
}

void BlockedLayout::note(const Node& node) {
  const auto is = [&](const char* op_type) { return node.is(op_type); };
  const auto is_held = [&](const Value& input) { return holds(input); };
  if (std::ranges::any_of(kSources, is) ||
      (std::ranges::any_of(kCarriers, is) && std::ranges::any_of(node.inputs(), is_held)))
    producers_.insert(node.handle());
}

bool BlockedLayout::keeps(const Node& norm) const {
  if (!norm.is("BatchNormalization") || norm.outputs().size() != 1) return false;
  const std::vector<Value> inputs = norm.inputs();
  const std::optional<Dims> shape = inputs[0].shape();
  return holds(inputs[0]) && inputs[0].dtype() == DType::float32 &&
         (!shape || shape->size() == 4) &&
         std::all_of(inputs.begin() + 1, inputs.end(),
                     [](const Value& parameter) { return parameter && parameter.constant(); });
}

}  // namespace normkit::ort
