#include "operators/draw_backward.hpp"

#include <cmath>

#include "operators/draw.hpp"

namespace normkit::test {
namespace {

void draw_parameter_gradient(Call& call, const std::string& parameter, const Scenario& scenario,
                             Random& random) {
  const Dims shape = call.inputs.contains(parameter) ? call.input(parameter).shape
                     : call.op->axis_rule == AxisRule::channels
                         ? Dims{scenario.shape[1]}
                         : draw_parameter_shape(scenario, random);
  draw_statistics_output(call, "d" + parameter, shape, scenario, random);
  if (random.chance(0.4))
    call.outputs.at("d" + parameter).dtype =
        random.pick({scenario.dtype, random.pick(kFloatTypes)});
}

}  // namespace

void make_finite(Array& values) {
  for (Index i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) values.set(i, 1);
  }
}

/// The extremes bring the dx of a huge or a tiny x into range, or make dy · weight underflow.
double draw_gradient_scale(DType dtype, Random& random) {
  if (random.chance(0.6)) return 1;
  if (dtype == DType::float16) return random.pick({0x1p-8, 16.0});
  if (dtype == DType::float64 && random.chance(0.6))
    return random.pick({1e-320, 1e-300, 1e-200, 1e200});
  return random.pick({1e-42, 1e-33, 1e-15, 1e15, 1e30});
}

/// Sums of values that share a sign round the same way at every step.
Array draw_gradient(DType dtype, const Dims& shape, double scale, Random& random) {
  const double mean = random.pick({0.0, 0.0, 0.1, 3.3});
  const double spread = mean == 0 ? 1 : random.pick({0.0, 1.0});
  const double share = random.pick({1.0, 1.0, 1.0, 0.05});
  Array values(dtype, shape);
  for (Index i = 0; i < values.size(); ++i) {
    if (share == 1 || random.chance(share))
      values.set(i, scale * (mean + spread * random.normal()));
  }
  return values;
}

void draw_group_sums(Call& call, double scale, const Scenario& scenario, Random& random) {
  for (const std::string name : {"g", "gx"}) {
    const Dims shape = draw_statistics_shape(scenario, random);
    if (random.chance(0.6)) draw_statistics_output(call, name + "_sum", shape, scenario, random);
    if (random.chance(0.4)) continue;
    const DType dtype = random.pick({scenario.dtype, DType::float64});
    draw_input(call, name + "_mean", draw_gradient(dtype, shape, scale, random), scenario, random);
  }
}

void draw_backward(Call& call, const Operator& forward, const BackwardTensors& tensors,
                   Scenario scenario, Random& random) {
  if (forward.axis_rule == AxisRule::channels && !scenario.channels_last)
    scenario.channels_last = random.chance(0.5);
  forward.draw(call, scenario, random);
  if (&forward != &kLrn) draw_epilogue(call, scenario, random);
  Array& x = call.inputs.at("x").values;
  // One NaN would leave nothing of dweight to judge.
  if (random.chance(0.8)) make_finite(x);

  const Output dx = {.dtype = x.dtype, .shape = x.shape, .layout = call.outputs.at("y").layout};
  const DType dy_type = call.outputs.at("y").dtype;
  call.outputs.clear();
  if (!tensors.dweight || random.chance(0.85)) call.outputs["dx"] = dx;
  const double scale = draw_gradient_scale(dy_type == DType::float16 ? dy_type : x.dtype, random);
  const auto draw_like_x = [&](const char* name, DType dtype) {
    const Layout layout =
        random.chance(0.4) ? dx.layout : draw_layout(scenario, Access::read, random);
    call.set_input(name, draw_gradient(dtype, dx.shape, scale, random), layout);
  };
  draw_like_x("dy", dy_type);
  if (tensors.dsum && random.chance(0.7)) draw_like_x("dsum", dx.dtype);
  if (tensors.dweight && (call.outputs.empty() || random.chance(0.75)))
    draw_parameter_gradient(call, "weight", scenario, random);
  if (tensors.dbias && random.chance(0.75)) draw_parameter_gradient(call, "bias", scenario, random);
  if (tensors.group_sums) draw_group_sums(call, scale, scenario, random);
}

}  // namespace normkit::test
