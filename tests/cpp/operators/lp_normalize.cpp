#include <algorithm>

#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "operators/neighbours.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, scenario, random);
  draw_eps(call, random);
  if (random.chance(0.6)) call.options.numbers["p"] = random.pick({1, 1, 2});
}

void invoke(const Views& views, const Options& given, const Context& context) {
  LpNormalizeOptions options = {.axes = given.axes};
  options.p = static_cast<int>(given.get("p", options.p));
  options.eps = given.get("eps", options.eps);
  lp_normalize(views.at("x"), views.at("y"), with_neighbours(options, views, given), context);
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink y = sinks("y");
  const bool is_l1 = call.options.get("p", 2) == 1;
  const Real eps = call.options.get("eps", 0);
  for_each_group(call.input("x"), call.options.axes, [&](const Group& group) {
    const std::vector<double>& x = group.values;
    if (!group.is_finite()) {
      for (Index i = 0; i < group.size(); ++i) y(group.index(i), group.spoiled(i));
      return;
    }
    const Real total =
        sum(0, group.size(), [&](Index i) { return is_l1 ? abs(x[i]) : Real{x[i]} * x[i]; });
    const Real divisor = std::max(is_l1 ? total : sqrt(total), eps);
    for (Index i = 0; i < group.size(); ++i) {
      const Real value = divisor == 0 ? 0 : x[i] / divisor;
      y(group.index(i), {.value = value, .scale = abs(value)});
    }
  });
}

}  // namespace

const Operator kLpNormalize = {"lp_normalize", {"x"}, AxisRule::any, draw, invoke, oracle};

}  // namespace normkit::test
