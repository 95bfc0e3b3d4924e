#include "graph.hpp"

#include <algorithm>
#include <span>

namespace normkit::ort {
namespace {

template <class Handle, class Count, class Fill, class Owner>
std::vector<const Handle*> handles_of(Count count, Fill fill, const Owner* owner) {
  std::vector<const Handle*> handles(ask<std::size_t>(count, owner));
  if (!handles.empty()) check(fill(owner, handles.data(), handles.size()));
  return handles;
}

template <class View, class Handle>
std::vector<View> views_of(const std::vector<const Handle*>& handles) {
  return std::vector<View>(handles.begin(), handles.end());
}

template <class Element>
std::vector<Element> read_attribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
  std::size_t bytes = 0;
  // With too little room this fails, and says how much it needs.
  succeeded(api().ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  std::vector<Element> elements(bytes / sizeof(Element));
  if (bytes != 0) check(api().ReadOpAttr(attribute, type, elements.data(), bytes, &bytes));
  return elements;
}

onnx::Attribute::Value value_of(const OrtOpAttr* attribute) {
  switch (const auto type = ask<OrtOpAttrType>(api().OpAttr_GetType, attribute)) {
    case ORT_OP_ATTR_INT:
      return read_attribute<std::int64_t>(attribute, type).at(0);
    case ORT_OP_ATTR_INTS:
      return read_attribute<std::int64_t>(attribute, type);
    case ORT_OP_ATTR_FLOAT:
      return double{read_attribute<float>(attribute, type).at(0)};
    case ORT_OP_ATTR_STRING: {
      const std::vector<char> letters = read_attribute<char>(attribute, type);
      return std::string(letters.begin(), std::ranges::find(letters, '\0'));
    }
    default:
      return {};
  }
}

}  // namespace

std::string Value::name() const { return ask<const char*>(api().GetValueInfoName, handle_); }

const OrtTensorTypeAndShapeInfo* Value::tensor_info() const {
  const auto* type = ask<const OrtTypeInfo*>(api().GetValueInfoTypeInfo, handle_);
  if (type == nullptr) return nullptr;
  return ask<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, type);
}

std::optional<DType> Value::dtype() const {
  const OrtTensorTypeAndShapeInfo* info = tensor_info();
  if (info == nullptr) return std::nullopt;
  return dtype_of(ask<ONNXTensorElementDataType>(api().GetTensorElementType, info));
}

std::optional<Dims> Value::shape() const {
  const OrtTensorTypeAndShapeInfo* info = tensor_info();
  if (info == nullptr || !api().TensorTypeAndShape_HasShape(info)) return std::nullopt;
  std::vector<std::int64_t> lengths(ask<std::size_t>(api().GetDimensionsCount, info));
  check(api().GetDimensions(info, lengths.data(), lengths.size()));
  return Dims(std::span<const std::int64_t>(lengths));
}

std::optional<TensorView> Value::constant() const {
  if (!ask<bool>(api().ValueInfo_IsConstantInitializer, handle_) || !dtype()) return std::nullopt;
  const auto* tensor = ask<const OrtValue*>(api().ValueInfo_GetInitializerValue, handle_);
  if (tensor == nullptr) return std::nullopt;
  return view_of(tensor);
}

Node Value::producer() const {
  const OrtNode* node = nullptr;
  check(api().ValueInfo_GetValueProducer(handle_, &node, nullptr));
  return Node(node);
}

std::vector<Node> Value::consumers() const {
  const auto fill = [](const OrtValueInfo* value, const OrtNode** nodes, std::size_t count) {
    std::vector<std::int64_t> positions(count);
    return api().ValueInfo_GetValueConsumers(value, nodes, positions.data(), count);
  };
  return views_of<Node>(handles_of<OrtNode>(api().ValueInfo_GetValueNumConsumers, fill, handle_));
}

bool Value::is_graph_output() const { return ask<bool>(api().ValueInfo_IsGraphOutput, handle_); }

std::string_view Node::name() const { return ask<const char*>(api().Node_GetName, handle_); }

std::string_view Node::op_type() const {
  return ask<const char*>(api().Node_GetOperatorType, handle_);
}

std::string_view Node::domain() const { return ask<const char*>(api().Node_GetDomain, handle_); }

int Node::opset() const { return ask<int>(api().Node_GetSinceVersion, handle_); }

bool Node::is(std::string_view op_type) const {
  return handle_ != nullptr && this->op_type() == op_type && domain().empty();
}

bool Node::is_assigned() const {
  const char* provider = ask<const char*>(api().Node_GetEpName, handle_);
  return provider != nullptr && *provider != '\0';
}

std::vector<Value> Node::inputs() const {
  return views_of<Value>(
      handles_of<OrtValueInfo>(api().Node_GetNumInputs, api().Node_GetInputs, handle_));
}

std::vector<Value> Node::outputs() const {
  return views_of<Value>(
      handles_of<OrtValueInfo>(api().Node_GetNumOutputs, api().Node_GetOutputs, handle_));
}

Value Node::input(std::size_t index) const {
  const std::vector<Value> all = inputs();
  return index < all.size() ? all[index] : Value();
}

std::vector<onnx::Attribute> Node::attributes() const {
  std::vector<onnx::Attribute> attributes;
  for (const OrtOpAttr* attribute :
       handles_of<OrtOpAttr>(api().Node_GetNumAttributes, api().Node_GetAttributes, handle_)) {
    attributes.push_back({ask<const char*>(api().OpAttr_GetName, attribute), value_of(attribute)});
  }
  return attributes;
}

std::vector<Node> nodes_of(const OrtGraph* graph) {
  return views_of<Node>(handles_of<OrtNode>(api().Graph_GetNumNodes, api().Graph_GetNodes, graph));
}

}  // namespace normkit::ort
