#include "operators/draw.hpp"

#include <utility>

#include "operators/epilogue.hpp"
#include "operators/exact.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// Small tensors stay dense unless everything varies, as they do in real models.
Layout side_layout(const Dims& shape, const Scenario& scenario, Access access, Random& random) {
  const bool varies = scenario.variety == Variety::any && random.chance(0.5);
  return random_layout(shape, varies ? Variety::any : Variety::dense, access, random);
}

}  // namespace

Layout draw_layout(const Scenario& scenario, Access access, Random& random) {
  const Dims& shape = scenario.shape;
  if (!scenario.channels_last.value_or(false))
    return random_layout(shape, scenario.variety, access, random);
  const Dims order = channels_last_order(shape.size());
  Dims stored;
  for (const Index axis : order) stored.push_back(shape[static_cast<int>(axis)]);
  Layout layout = random_layout(stored, scenario.variety, access, random);
  const Dims strides = layout.strides;
  for (int i = 0; i < order.size(); ++i) layout.strides[static_cast<int>(order[i])] = strides[i];
  return layout;
}

void draw_input(Call& call, const std::string& name, Array values, const Scenario& scenario,
                Random& random) {
  const Layout layout = name == call.op->inputs.front()
                            ? draw_layout(scenario, Access::read, random)
                            : side_layout(values.shape, scenario, Access::read, random);
  call.set_input(name, std::move(values), layout);
}

void draw_x(Call& call, const Scenario& scenario, Random& random) {
  draw_input(call, "x", random_groups(scenario.dtype, scenario.shape, scenario.axes, random),
             scenario, random);
}

void draw_x_and_y(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, random_groups(scenario.dtype, scenario.shape, scenario.axes, random), scenario,
               random);
}

void draw_x_and_y(Call& call, Array x, const Scenario& scenario, Random& random) {
  call.set_output("y", scenario.dtype, scenario.shape);
  Output& y = call.outputs.at("y");
  y.layout = draw_layout(scenario, Access::write, random);
  if (random.chance(0.45)) return draw_input(call, "x", std::move(x), scenario, random);
  call.set_input("x", std::move(x), y.layout);
  if (random.chance(0.45)) y.in_place_of = call.op->inputs.front();
}

Dims draw_parameter_shape(const Scenario& scenario, Random& random) {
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

void draw_weight_and_bias(Call& call, const Scenario& scenario, Random& random) {
  Dims shape = draw_parameter_shape(scenario, random);
  DType dtype = random.pick({scenario.dtype, scenario.dtype, DType::float32});
  for (const char* name : {"weight", "bias"}) {
    if (random.chance(0.75)) {
      draw_input(call, name, random_parameter(dtype, shape, random), scenario, random);
    }
    if (random.chance(0.2)) shape = draw_parameter_shape(scenario, random);
    if (random.chance(0.3)) dtype = random.pick({scenario.dtype, DType::float32});
  }
}

void draw_eps(Call& call, Random& random) {
  if (random.chance(0.4)) return;
  call.options.numbers["eps"] =
      random.pick({0.0, 0.0, 0.0, 0.0, 1e-12, 1e-6, 0.1, 1e-42, 1e-60, 1e-300, 1e10, 1e60, 1e300});
}

void draw_epilogue(Call& call, const Scenario& scenario, Random& random) {
  auto& numbers = call.options.numbers;
  // Kernels have loops of their own for no activation and for SiLU.
  const Activation activation = scenario.activation.value_or(
      random.chance(0.6) ? Activation::none
                         : random.pick({Activation::silu, random.pick(kActivations)}));
  if (activation != Activation::none) numbers["activation"] = static_cast<int>(activation);
  if (activation == Activation::leaky_relu && random.chance(0.7))
    numbers["negative_slope"] = random.pick({0.2, 0.0, 1.0, -0.5, 3.0, -100.0});

  Output& y = call.outputs.at("y");
  if (scenario.changes_dtype.value_or(random.chance(0.2)) && y.dtype != DType::float64) {
    y.dtype =
        size_of(y.dtype) == 2 ? DType::float32 : random.pick({DType::float16, DType::bfloat16});
    y.in_place_of.clear();
  }
  if (y.dtype != scenario.dtype || (!scenario.changes_dtype && random.chance(0.05)))
    numbers["dtype"] = static_cast<int>(y.dtype);
}

Call random_call(const Operator& op, const Scenario& scenario, Random& random) {
  Call call = {.op = &op, .options = {.axes = scenario.axes}};
  op.draw(call, scenario, random);
  if (call.outputs.contains("y") && &op != &kLrn) draw_epilogue(call, scenario, random);
  return call;
}

Dims draw_statistics_shape(const Scenario& scenario, Random& random) {
  const Groups groups(scenario.shape, scenario.axes);
  return scenario.variety == Variety::any && random.chance(0.3) ? groups.kept(scenario.shape)
                                                                : groups.shape_with_reduced_ones();
}

void draw_given_statistics(Call& call, const Dims& mean_shape, const Dims& variance_shape,
                           const Scenario& scenario, Random& random) {
  const auto any_type = [&] {
    return random.pick(
        {statistics_dtype(scenario.dtype), DType::float64, random.pick(kFloatTypes)});
  };
  const DType mean_type = any_type();
  const DType variance_type = random.chance(0.7) ? mean_type : any_type();
  Array mean(mean_type, mean_shape);
  Array variance(variance_type, variance_shape);
  const double foreign_share = random.pick({0.0, 0.0, 0.3});
  for_each_group(call.input("x"), scenario.axes, [&](const Group& group) {
    Moments moments = moments_of(group);
    if (isnan(moments.centre) && random.chance(0.7)) moments.centre = 0.25;
    if (isnan(moments.variance) && random.chance(0.7)) moments.variance = 2;
    if (random.chance(foreign_share)) {
      moments.centre = random.pick({0.0, 1.0, -1.0}) * random_magnitude(mean_type, random);
    }
    if (random.chance(foreign_share)) {
      moments.variance = random.pick({0.0, random_magnitude(variance_type, random)});
    }
    mean.set(group.number, nearest_finite(mean_type, moments.centre));
    variance.set(group.number, nearest_finite(variance_type, moments.variance));
  });
  draw_input(call, "mean", std::move(mean), scenario, random);
  draw_input(call, "variance", std::move(variance), scenario, random);
}

void draw_statistics_output(Call& call, const std::string& name, const Dims& shape,
                            const Scenario& scenario, Random& random) {
  call.set_output(
      name, random.pick({statistics_dtype(scenario.dtype), DType::float32, DType::float64}), shape);
  call.outputs.at(name).layout = side_layout(shape, scenario, Access::write, random);
}

}  // namespace normkit::test
