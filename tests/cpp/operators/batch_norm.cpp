#include "operators/channels.hpp"
#include "operators/draw.hpp"
#include "operators/neighbours.hpp"

namespace normkit::test {
namespace {

void draw(Call& call, const Scenario& scenario, Random& random) {
  const Dims channels = {scenario.shape[1]};
  draw_over_channels(call, grouped_shape(scenario.shape, channels[0], 1), {0, 2, 3}, scenario,
                     random);
  if (scenario.given_statistics.value_or(random.chance(0.5))) {
    Scenario of_each_channel = scenario;
    of_each_channel.axes = {0};
    for (int axis = 2; axis < scenario.shape.size(); ++axis) of_each_channel.axes.push_back(axis);
    draw_given_statistics(call, channels, channels, of_each_channel, random);
  }
  for (const char* name : {"used_mean", "used_variance"}) {
    if (random.chance(0.5)) draw_statistics_output(call, name, channels, scenario, random);
  }
}

void invoke(const Views& views, const Options& given, const Context& context) {
  BatchNormOptions options = {.mean = views.optional("mean"),
                              .variance = views.optional("variance"),
                              .weight = views.optional("weight"),
                              .bias = views.optional("bias"),
                              .used_mean = views.optional("used_mean"),
                              .used_variance = views.optional("used_variance"),
                              .running_mean = views.optional("running_mean"),
                              .running_variance = views.optional("running_variance")};
  options.momentum = given.get("momentum", options.momentum);
  options.eps = given.get("eps", options.eps);
  batch_norm(views.at("x"), views.at("y"), with_neighbours(options, views, given), context);
}

void expect_copy(const Call& call, const std::string& name, const Sinks& sinks) {
  const auto output = call.outputs.find("used_" + name);
  if (output == call.outputs.end()) return;
  const Sink used = sinks(output->first);
  const Array& given = call.input(name);
  Array copy(output->second.dtype, given.shape);
  for (Index i = 0; i < given.size(); ++i) {
    copy.set(i, given[i]);
    used(i, {.value = copy[i], .scale = 0});
  }
}

void oracle(const Call& call, const Sinks& sinks) {
  const Dims& shape = call.input("x").shape;
  const Call grouped = regrouped(call, grouped_shape(shape, shape[1], 1), {0, 2, 3});
  if (call.inputs.contains("mean")) {
    kNormalize.oracle(grouped, sinks);
    expect_copy(call, "mean", sinks);
    expect_copy(call, "variance", sinks);
  } else {
    kLayerNorm.oracle(grouped, sinks);
    kMoments.oracle(grouped, [&](const std::string& name) { return sinks("used_" + name); });
  }
}

}  // namespace

const Operator kBatchNorm = {
    "batch_norm", {"x", "mean", "variance", "weight", "bias"}, AxisRule::channels, draw, invoke,
    oracle};

}  // namespace normkit::test
