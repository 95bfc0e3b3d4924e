#include "operators/draw.hpp"

#include <utility>

#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// Small tensors stay dense unless everything varies, as they do in real models.
Layout side_layout(const Dims& shape, const Scenario& scenario, Access access, Random& random) {
  const bool varies = scenario.variety == Variety::any && random.chance(0.5);
  return random_layout(shape, varies ? Variety::any : Variety::dense, access, random);
}

Dims parameter_shape(const Scenario& scenario, Random& random) {
  const Dims& shape = scenario.shape;
  const Groups groups(shape, scenario.axes);
  if (random.chance(0.6)) return groups.reduced(shape);
  if (random.chance(0.3)) return groups.shape_with_reduced_ones();
  const bool may_drop_axes = groups.reduces_trailing_axes() && random.chance(0.4);
  Dims broadcast;
  for (int axis = may_drop_axes ? random.small(0, shape.size()) : 0; axis < shape.size(); ++axis) {
    broadcast.push_back(random.chance(0.6) ? shape[axis] : 1);
  }
  return broadcast;
}

}  // namespace

void draw_input(Call& call, const std::string& name, Array values, const Scenario& scenario,
                Random& random) {
  const Layout layout = name == call.op->inputs.front()
                            ? random_layout(values.shape, scenario.variety, Access::read, random)
                            : side_layout(values.shape, scenario, Access::read, random);
  call.set_input(name, std::move(values), layout);
}

void draw_x(Call& call, const Scenario& scenario, Random& random) {
  draw_input(call, "x", random_groups(scenario.dtype, scenario.shape, scenario.axes, random),
             scenario, random);
}

void draw_x_and_y(Call& call, const Scenario& scenario, Random& random) {
  call.set_output("y", scenario.dtype, scenario.shape);
  Output& y = call.outputs.at("y");
  y.layout = random_layout(scenario.shape, scenario.variety, Access::write, random);
  if (random.chance(0.45)) return draw_x(call, scenario, random);
  call.set_input("x", random_groups(scenario.dtype, scenario.shape, scenario.axes, random),
                 y.layout);
  if (random.chance(0.45)) y.in_place_of = call.op->inputs.front();
}

void draw_weight_and_bias(Call& call, const Scenario& scenario, Random& random) {
  Dims shape = parameter_shape(scenario, random);
  DType dtype = random.pick({scenario.dtype, scenario.dtype, DType::float32});
  for (const char* name : {"weight", "bias"}) {
    if (random.chance(0.75)) {
      draw_input(call, name, random_parameter(dtype, shape, random), scenario, random);
    }
    if (random.chance(0.2)) shape = parameter_shape(scenario, random);
    if (random.chance(0.3)) dtype = random.pick({scenario.dtype, DType::float32});
  }
}

void draw_eps(Call& call, Random& random) {
  if (random.chance(0.4)) return;
  call.options.numbers["eps"] =
      random.pick({0.0, 0.0, 0.0, 0.0, 1e-12, 1e-6, 0.1, 1e-42, 1e-60, 1e-300, 1e10, 1e60, 1e300});
}

Dims draw_statistics_shape(const Scenario& scenario, Random& random) {
  const Groups groups(scenario.shape, scenario.axes);
  return scenario.variety == Variety::any && random.chance(0.3) ? groups.kept(scenario.shape)
                                                                : groups.shape_with_reduced_ones();
}

void draw_statistics_output(Call& call, const std::string& name, const Dims& shape,
                            const Scenario& scenario, Random& random) {
  call.set_output(
      name, random.pick({statistics_dtype(scenario.dtype), DType::float32, DType::float64}), shape);
  call.outputs.at(name).layout = side_layout(shape, scenario, Access::write, random);
}

}  // namespace normkit::test
