#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "operators/neighbours.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, scenario, random);
  const Dims mean_shape = draw_statistics_shape(scenario, random);
  const Dims variance_shape = draw_statistics_shape(scenario, random);
  draw_given_statistics(call, mean_shape, variance_shape, scenario, random);
  draw_weight_and_bias(call, scenario, random);
  draw_eps(call, random);
  if (random.chance(0.5)) {
    draw_statistics_output(call, "rstd", draw_statistics_shape(scenario, random), scenario, random);
  }
}

void invoke(const Views& views, const Options& given, const Context& context) {
  NormalizeOptions options = {.weight = views.optional("weight"),
                              .bias = views.optional("bias"),
                              .axes = given.axes,
                              .rstd = views.optional("rstd")};
  options.eps = given.get("eps", options.eps);
  normalize(views.at("x"), views.at("mean"), views.at("variance"), views.at("y"),
            with_neighbours(options, views, given), context);
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink y = sinks("y");
  const Sink rstd = sinks("rstd");
  const Affine affine(call);
  const Array& x = call.input("x");
  const Array& means = call.input("mean");
  const Array& variances = call.input("variance");
  const Real eps = call.options.get("eps", 1e-5);
  for_each_group(x, call.options.axes, [&](const Group& group) {
    const double mean = means[group.number];
    const bool has_overflowed = call.op == &kNormalize && isinf(variances[group.number]);
    const double variance = has_overflowed ? kNan : variances[group.number];
    const Real factor = 1 / sqrt(variance + eps);
    rstd(group.number, group.size() == 0 ? kNotANumber : expected_spread(factor));
    const auto expected = [&](Index i) {
      const double value = group.values[i];
      if (isnan(value) || isnan(mean) || isnan(variance)) return kNotANumber;
      if (isinf(value) || isinf(mean)) return kUnspecified;
      return affine.apply(Real{value} - mean, factor, group, i);
    };
    for (Index i = 0; i < group.size(); ++i) y(group.index(i), expected(i));
  });
}

}  // namespace

const Operator kNormalize = {
    "normalize", {"x", "mean", "variance", "weight", "bias"}, AxisRule::any, draw, invoke, oracle};

}  // namespace normkit::test
