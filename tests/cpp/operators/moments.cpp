#include "operators/draw.hpp"
#include "operators/exact.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x(call, scenario, random);
  for (const char* name : {"mean", "variance"}) {
    draw_statistics_output(call, name, draw_statistics_shape(scenario, random), scenario, random);
  }
}

void invoke(const Views& views, const Options& given, const Context& context) {
  moments(views.at("x"), views.at("mean"), views.at("variance"), {.axes = given.axes}, context);
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink mean = sinks("mean");
  const Sink variance = sinks("variance");
  for_each_group(call.input("x"), call.options.axes, [&](const Group& group) {
    const Moments moments = moments_of(group);
    mean(group.number, group.is_finite() ? moments.expected_mean() : group.spoiled());
    variance(group.number, group.is_finite() ? expected_spread(moments.variance) : group.spoiled());
  });
}

}  // namespace

const Operator kMoments = {"moments", {"x"}, AxisRule::any, draw, invoke, oracle};

}  // namespace normkit::test
