#include "onnx.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <utility>
#include <vector>

#include "call.hpp"
#include "normkit/onnx.hpp"

namespace normkit::python {
namespace {

using NamedValues = std::vector<std::pair<std::string, onnx::Attribute::Value>>;

// Returns the outputs that the node has, as an operator does: one array, or a tuple.
nb::object run_node(const std::string& op_type, const std::string& domain, nb::handle opset,
                    const NamedValues& attributes, const nb::list& arrays,
                    const std::vector<bool>& has_output, nb::handle stream) {
  onnx::NodeOptions options{.outputs = has_output, .domain = domain};
  for (const auto& [name, value] : attributes) options.attributes.push_back({name, value});
  const char* operation = op_type.c_str();
  const onnx::Node node(op_type, read_int({operation, "opset", opset}), options);

  const std::vector<std::string> names = node.input_names();
  const nb::object first = nb::len(arrays) > 0 ? nb::object(arrays[0]) : nb::none();
  if (first.is_none()) static_cast<void>(node.infer({}));  // Refuses the omission by name.
  Call call(operation, names[0].c_str(), first, stream);
  onnx::Inputs inputs = {call.first()};
  for (std::size_t i = 1; i < arrays.size(); ++i) {
    const char* name = i < names.size() ? names[i].c_str() : "a surplus input";
    const nb::object array = arrays[i];
    inputs.emplace_back();
    if (!array.is_none()) inputs.back() = call.input(name, array);
  }

  onnx::Outputs outputs = node.infer(inputs);
  for (auto& output : outputs) {
    if (output) output = call.new_result(*output);
  }
  return call.run([&](const Context& context) { node.run(inputs, outputs, context); });
}

}  // namespace

void bind_onnx(nb::module_& module) {
  module.def("run_onnx_node", run_node, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace normkit::python
