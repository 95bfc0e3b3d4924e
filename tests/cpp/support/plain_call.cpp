#include "support/plain_call.hpp"

#include "operators/backward.hpp"
#include "support/samples.hpp"

namespace normkit::test {

Call plain_call(const Operator& op, const Scenario& scenario, Random& random) {
  Call call = {.op = &op, .options = {.axes = scenario.axes}};
  if (&op == &kLrn || &op == &kLrnBackward) call.options.numbers["size"] = 4;
  if (scenario.groups) call.options.numbers["groups"] = static_cast<double>(*scenario.groups);
  const auto add = [&](const char* input, const char* output) {
    call.set_input(input, random_normal(scenario.dtype, scenario.shape, random));
    if (output != nullptr) call.set_output(output, scenario.dtype, scenario.shape);
  };
  const bool is_backward = op.name.ends_with("_backward");
  add("x", is_backward ? nullptr : "y");
  if (is_backward) add("dy", "dx");
  if (&op == &kAddLayerNorm || &op == &kAddRmsNorm) add("residual", "sum");
  if (&op == &kLayerNormBackward) {
    const Dims along = Groups(scenario.shape, scenario.axes).reduced(scenario.shape);
    for (const char* name : {"dweight", "dbias"}) call.set_output(name, DType::float32, along);
  }
  return call;
}

}  // namespace normkit::test
