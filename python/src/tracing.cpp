#include "tracing.hpp"

#include <nanobind/stl/string_view.h>

#include "operator_call.hpp"

namespace normkit::python {

nb::object describe_call(const Operator& op, Values& values) {
  OperatorCall call(op, values);
  call.read_inputs();
  call.run();
  const Arguments& arguments = call.arguments();
  nb::dict options;
  nb::dict results;
  const auto add_option = [&](Option option) {
    options[info_of(option).name] = option_value(option, arguments.settings);
  };
  const auto add_result = [&](const Parameter& tensor) {
    if (!tensor.is_output() || !arguments.has(tensor.role)) return;
    const Arguments::Tensor& result = arguments[tensor.role];
    results[tensor.name] = nb::make_tuple(to_tuple(*result.shape), info_of(result.dtype).name);
  };
  for (const Option option : op.options) add_option(option);
  for (const Parameter& tensor : op.tensors) add_result(tensor);
  for (const Parameter& tensor : op.extras) {
    if (arguments.has(tensor.role)) for_each_option_of(tensor.role, add_option);
    add_result(tensor);
  }
  return nb::make_tuple(options, results);
}

nb::object stage_call(const Operator& op, const Values& values, const nb::python_error& error) {
  const nb::object stage = nb::getattr(error.value(), "stage", nb::none());
  if (stage.is_none()) return {};
  nb::dict given;
  for (const auto& [name, slot] : parameters_of(op)) {
    // The members of those two are in slots of their own.
    if (values[slot].is_valid() && slot != kRope && slot != kQuantize) given[name] = values[slot];
  }
  return stage(op.name, given);
}

}  // namespace normkit::python
