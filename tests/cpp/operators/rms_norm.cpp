#include <algorithm>
#include <utility>

#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "operators/options.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// Leaves weight + offset a few digits, or only what the weight's type lost of the offset.
void cancel(Array& weight, double offset, Random& random) {
  const double remainder = random.pick({0.0, 1e-6, 1e-2});
  for (Index i = 0; i < weight.size(); ++i) {
    if (random.chance(0.7)) weight.set(i, -offset * (1 + remainder * random.normal()));
  }
}

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, scenario, random);
  draw_eps(call, random);
  const double offset = random.pick({0.0, 0.0, 0.0, 1.0, 1.0, 0.1, 100 * random.normal()});
  if (offset != 0) call.options.numbers["weight_offset"] = offset;
  if (random.chance(0.8)) {
    const DType dtype = random.pick({scenario.dtype, scenario.dtype, DType::float32});
    Array weight = random_parameter(dtype, draw_parameter_shape(scenario, random), random);
    if (offset != 0 && random.chance(0.4)) cancel(weight, offset, random);
    draw_input(call, "weight", std::move(weight), scenario, random);
  }
  if (random.chance(0.5)) {
    draw_statistics_output(call, "rstd", draw_statistics_shape(scenario, random), scenario, random);
  }
}

void invoke(const Views& views, const Options& given, const Context& context) {
  rms_norm(views.at("x"), views.at("y"), rms_norm_options(views, given), context);
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink y = sinks("y");
  const Sink rstd = sinks("rstd");
  const Parameter weight(call, "weight");
  const double eps = call.options.get("eps", 1e-5);
  const Real offset = call.inputs.contains("weight") ? call.options.get("weight_offset", 0) : 0;
  const double smallest = format_of(arithmetic_dtype(call.input("x").dtype)).smallest_normal();
  for_each_group(call.input("x"), call.options.axes, [&](const Group& group) {
    const std::vector<double>& x = group.values;
    if (!group.is_finite()) {
      rstd(group.number, group.spoiled());
      for (Index i = 0; i < group.size(); ++i) y(group.index(i), group.spoiled(i));
      return;
    }
    const Real squares = sum(0, group.size(), [&](Index i) { return Real{x[i]} * x[i]; });
    const Real factor = 1 / sqrt(squares / group.size() + eps);
    rstd(group.number, expected_spread(factor));
    const auto expected = [&](Index i) -> Expected {
      if (x[i] == 0) return {.value = 0, .scale = 0};
      const Real normalized = x[i] * factor;
      const Real gain = weight.at(group, i, 1) + offset;
      // A weight may magnify the rounding of a subnormal x̂ to a few steps of a subnormal y.
      const double floor = abs(gain) > 1 ? smallest : 0;
      return {.value = normalized * gain, .scale = std::max<Real>(abs(normalized * gain), floor)};
    };
    for (Index i = 0; i < group.size(); ++i) y(group.index(i), expected(i));
  });
}

}  // namespace

const Operator kRmsNorm = {"rms_norm", {"x", "weight"}, AxisRule::any, draw, invoke, oracle};

}  // namespace normkit::test
