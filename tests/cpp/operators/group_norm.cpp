// group_norm, and instance_norm, which is group_norm with a group for each channel.
#include "operators/channels.hpp"
#include "operators/draw.hpp"
#include "operators/neighbours.hpp"

namespace normkit::test {
namespace {

Index random_divisor(Index channels, Random& random) {
  if (channels == 0) return random.between(1, 3);
  std::vector<Index> divisors;
  for (Index groups = 1; groups <= channels; ++groups) {
    if (channels % groups == 0) divisors.push_back(groups);
  }
  return random.pick(divisors);
}

void draw_groups(Call& call, const Dims& shape, const Scenario& scenario, Random& random) {
  draw_over_channels(call, shape, {2, 3}, scenario, random);
  for (const char* name : {"mean", "rstd"}) {
    if (random.chance(0.5))
      draw_statistics_output(call, name, {shape[0], shape[1]}, scenario, random);
  }
}

void draw_group_norm(Call& call, const Scenario& scenario, Random& random) {
  const Index channels = scenario.shape[1];
  const Index groups = scenario.groups ? *scenario.groups : random_divisor(channels, random);
  call.options.numbers["groups"] = static_cast<double>(groups);
  draw_groups(call, grouped_shape(scenario.shape, groups, channels / groups), scenario, random);
}

void draw_instance_norm(Call& call, const Scenario& scenario, Random& random) {
  draw_groups(call, grouped_shape(scenario.shape, scenario.shape[1], 1), scenario, random);
}

void invoke_group_norm(const Views& views, const Options& given, const Context& context) {
  GroupNormOptions options = {.weight = views.optional("weight"),
                              .bias = views.optional("bias"),
                              .mean = views.optional("mean"),
                              .rstd = views.optional("rstd")};
  options.eps = given.get("eps", options.eps);
  group_norm(views.at("x"), static_cast<Index>(given.numbers.at("groups")), views.at("y"),
             with_neighbours(options, views, given), context);
}

void invoke_instance_norm(const Views& views, const Options& given, const Context& context) {
  InstanceNormOptions options = {.weight = views.optional("weight"),
                                 .bias = views.optional("bias"),
                                 .mean = views.optional("mean"),
                                 .rstd = views.optional("rstd")};
  options.eps = given.get("eps", options.eps);
  instance_norm(views.at("x"), views.at("y"), with_neighbours(options, views, given), context);
}

void group_norm_oracle(const Call& call, const Sinks& sinks) {
  const Dims& shape = call.input("x").shape;
  const auto groups = static_cast<Index>(call.options.numbers.at("groups"));
  kLayerNorm.oracle(regrouped(call, grouped_shape(shape, groups, shape[1] / groups), {2, 3}),
                    sinks);
}

void instance_norm_oracle(const Call& call, const Sinks& sinks) {
  const Dims& shape = call.input("x").shape;
  kLayerNorm.oracle(regrouped(call, grouped_shape(shape, shape[1], 1), {2, 3}), sinks);
}

}  // namespace

const Operator kGroupNorm = {"group_norm",       {"x", "groups", "weight", "bias"},
                             AxisRule::channels, draw_group_norm,
                             invoke_group_norm,  group_norm_oracle};

const Operator kInstanceNorm = {"instance_norm",    {"x", "weight", "bias"}, AxisRule::channels,
                                draw_instance_norm, invoke_instance_norm,    instance_norm_oracle};

}  // namespace normkit::test
