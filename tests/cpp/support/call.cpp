#include "support/call.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "normkit/table.hpp"
#include "support/operator.hpp"

namespace normkit::test {

double Options::get(const std::string& name, double otherwise) const {
  const auto found = numbers.find(name);
  return found == numbers.end() ? otherwise : found->second;
}

void Call::set_input(const std::string& name, Array values, const Layout& layout) {
  if (std::ranges::count(layout.strides, 0) > 0) {
    Dims repeating = row_major(values.shape);
    for (int axis = 0; axis < repeating.size(); ++axis) {
      if (layout.strides[axis] == 0) repeating[axis] = 0;
    }
    const std::vector<std::byte> original = values.bytes;
    values.gather(original.data(), repeating);
  }
  inputs[name] = {.values = std::move(values), .layout = layout};
}

void Call::set_input(const std::string& name, Array values) {
  const Layout layout = dense_layout(values.shape);
  set_input(name, std::move(values), layout);
}

void Call::set_output(const std::string& name, DType dtype, const Dims& shape) {
  outputs[name] = {.dtype = dtype, .shape = shape, .layout = dense_layout(shape)};
}

std::string to_string(const Call& call) {
  std::ostringstream text;
  text.precision(17);
  text << call.op->name << " over axes " << normkit::to_string(call.options.axes);
  for (const auto& [name, value] : call.options.numbers) {
    text << ", " << name << " = ";
    const auto choice = static_cast<std::size_t>(std::clamp(value, 0.0, 100.0));
    const bool is_named =
        name.ends_with("activation") && choice > 0 && choice < choices::activation.size();
    is_named ? text << choices::activation.at(choice) : text << value;
  }
  const auto describe = [&](const std::string& name, DType dtype, const Dims& shape) {
    text << "\n  " << name << ": " << normkit::to_string(dtype) << ' ' << normkit::to_string(shape);
  };
  for (const auto& [name, input] : call.inputs) {
    describe(name, input.values.dtype, input.values.shape);
    text << ", " << to_string(input.layout) << (input.on_host ? ", on the host" : "");
  }
  for (const auto& [name, output] : call.outputs) {
    describe(name, output.dtype, output.shape);
    text << ", output, "
         << (output.in_place_of.empty() ? to_string(output.layout)
                                        : "in place of " + output.in_place_of);
  }
  return text.str();
}

std::optional<MutableTensorView> Views::optional(const std::string& name) const {
  if (!contains(name)) return std::nullopt;
  return at(name);
}

}  // namespace normkit::test
