#include <algorithm>

#include "operators/draw.hpp"
#include "operators/exact.hpp"
#include "support/judge.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_x_and_y(call, scenario, random);
  // The oracle sums each window afresh and its general power is slow, so both are for small x.
  const bool is_small = element_count(scenario.shape) < 20'000;
  auto& numbers = call.options.numbers;
  numbers["size"] = random.pick({3, 5, 5, random.small(1, 12), random.small(1, is_small ? 90 : 4)});
  if (random.chance(0.5)) numbers["even_window"] = random.pick({0, 1, 1});
  if (random.chance(0.25)) return;
  numbers["alpha"] = random.pick({1e-4, 1e-4, 1.0, 1.0, 0.37, 0.0, 1e-30, 1e25, 1e-60, 1e60});
  numbers["bias"] = random.pick({1.0, 1.0, 2.0, 0.0, 0.0, 1e-3, 1e-30, 1e25, 1e-60, 1e60});
  numbers["beta"] = random.pick({0.75, 0.75, 0.5, 1.0, 0.0});
  if (random.chance(is_small ? 0.4 : 0.05)) {
    numbers["beta"] = random.pick({random.uniform(), 3 * random.uniform(), 2.0, 1e-3, -0.5, -1.0,
                                   -2 * random.uniform(), 7.5, 40.0});
  }
}

void invoke(const Views& views, const Options& given, const Context& context) {
  LrnOptions options = {.axis = given.axes[0]};
  options.alpha = given.get("alpha", options.alpha);
  options.beta = given.get("beta", options.beta);
  options.bias = given.get("bias", options.bias);
  if (given.numbers.contains("even_window")) {
    options.even_window = static_cast<EvenWindow>(static_cast<int>(given.get("even_window", 0)));
  }
  lrn(views.at("x"), static_cast<Index>(given.numbers.at("size")), views.at("y"), options, context);
}

Real power(Real base, double exponent) {
  if (exponent == 0) return 1;
  if (exponent == 1) return base;
  if (exponent == 0.5) return sqrt(base);
  if (exponent == 0.75) return sqrt(base * sqrt(base));
  return pow(base, Real{exponent});
}

void oracle(const Call& call, const Sinks& sinks) {
  const Sink y = sinks("y");
  const Options& options = call.options;
  const auto size = static_cast<Index>(options.numbers.at("size"));
  const Real alpha = options.get("alpha", 1e-4);
  const double beta = options.get("beta", 0.75);
  const double bias = options.get("bias", 1);
  const Index below = options.get("even_window", 0) == 0 ? (size - 1) / 2 : size / 2;
  const double tolerance_factor = documented_tolerance("factor", "lrn") * std::max(1.0, abs(beta));

  for_each_group(call.input("x"), options.axes, [&](const Group& group) {
    const std::vector<double>& x = group.values;
    const auto expected = [&](Index channel) -> Expected {
      if (isnan(x[channel])) return kNotANumber;
      const Index first = std::max<Index>(channel - below, 0);
      const Index last = std::min(channel - below + size, group.size());
      const auto is_infinite = [](double value) { return isinf(value); };
      if (group.has_infinity && std::any_of(x.begin() + first, x.begin() + last, is_infinite)) {
        return kUnspecified;
      }
      const Real squares = sum(first, last, [&](Index i) { return Real{x[i]} * x[i]; });
      // With these options the neighbours take no part, so their NaN may or may not show.
      if (isnan(squares)) return alpha == 0 || beta == 0 ? kUnspecified : kNotANumber;
      const Real value =
          x[channel] == 0 ? 0 : x[channel] / power(bias + alpha / size * squares, beta);
      return {.value = value, .scale = tolerance_factor * abs(value)};
    };
    for (Index channel = 0; channel < group.size(); ++channel) {
      y(group.index(channel), expected(channel));
    }
  });
}

}  // namespace

const Operator kLrn = {"lrn", {"x"}, AxisRule::one, draw, invoke, oracle};

}  // namespace normkit::test
