#include "operators/channels.hpp"

#include <utility>

#include "operators/draw.hpp"
#include "support/samples.hpp"

namespace normkit::test {

Dims grouped_shape(const Dims& shape, Index groups, Index channels_in_group) {
  Index positions = 1;
  for (int axis = 2; axis < shape.size(); ++axis) positions *= shape[axis];
  return {shape[0], groups, channels_in_group, positions};
}

Call regrouped(Call call, const Dims& shape, const Dims& axes) {
  call.options.axes = axes;
  for (auto& [name, input] : call.inputs) {
    input.values.shape = name == "x" ? shape : Dims{1, shape[1], shape[2], 1};
  }
  return call;
}

void draw_over_channels(Call& call, const Dims& shape, const Dims& axes, Scenario scenario,
                        Random& random) {
  if (!scenario.channels_last) scenario.channels_last = random.chance(0.5);
  Array x = random_groups(scenario.dtype, shape, axes, random);
  x.shape = scenario.shape;
  draw_x_and_y(call, std::move(x), scenario, random);
  DType dtype = random.pick({scenario.dtype, scenario.dtype, DType::float32});
  for (const char* name : {"weight", "bias"}) {
    if (random.chance(0.8)) {
      draw_input(call, name, random_parameter(dtype, {scenario.shape[1]}, random), scenario,
                 random);
    }
    if (random.chance(0.3)) dtype = random.pick({scenario.dtype, DType::float32});
  }
  draw_eps(call, random);
}

}  // namespace normkit::test
