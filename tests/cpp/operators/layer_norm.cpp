#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "operators/options.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, scenario, random);
  draw_weight_and_bias(call, scenario, random);
  draw_eps(call, random);
  for (const char* name : {"mean", "rstd"}) {
    if (random.chance(0.5)) continue;
    draw_statistics_output(call, name, draw_statistics_shape(scenario, random), scenario, random);
  }
}

void invoke(const Views& views, const Options& given, const Context& context) {
  layer_norm(views.at("x"), views.at("y"), layer_norm_options(views, given), context);
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink y = sinks("y");
  const Sink mean = sinks("mean");
  const Sink rstd = sinks("rstd");
  const Affine affine(call);
  const double eps = call.options.get("eps", 1e-5);
  for_each_group(call.input("x"), call.options.axes, [&](const Group& group) {
    const Moments moments = moments_of(group);
    const Real factor = 1 / sqrt(moments.variance + eps);
    const bool finite = group.is_finite();
    mean(group.number, finite ? moments.expected_mean() : group.spoiled());
    rstd(group.number, finite ? expected_spread(factor) : group.spoiled());
    for (Index i = 0; i < group.size(); ++i) {
      y(group.index(i), finite ? affine.apply(moments.deviation(group.values[i]), factor, group, i)
                               : group.spoiled(i));
    }
  });
}

}  // namespace

const Operator kLayerNorm = {"layer_norm", {"x", "weight", "bias"}, AxisRule::any, draw, invoke,
                             oracle};

}  // namespace normkit::test
