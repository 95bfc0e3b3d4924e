#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "operators/neighbours.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, scenario, random);
}

void invoke(const Views& views, const Options& given, const Context& context) {
  mean_variance_normalize(
      views.at("x"), views.at("y"),
      with_neighbours(MeanVarianceNormalizeOptions{.axes = given.axes}, views, given), context);
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink y = sinks("y");
  const Affine affine(call);
  for_each_group(call.input("x"), call.options.axes, [&](const Group& group) {
    const Moments moments = moments_of(group);
    const Real factor = 1 / (sqrt(moments.variance) + Real{1} / 1e9);
    for (Index i = 0; i < group.size(); ++i) {
      y(group.index(i), group.is_finite()
                            ? affine.apply(moments.deviation(group.values[i]), factor, group, i)
                            : group.spoiled(i));
    }
  });
}

}  // namespace

const Operator kMeanVarianceNormalize = {
    "mean_variance_normalize", {"x"}, AxisRule::any, draw, invoke, oracle};

}  // namespace normkit::test
