// add_layer_norm and add_rms_norm, each described through its plain operator.
#include <cmath>
#include <utility>

#include "operators/draw.hpp"
#include "operators/options.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// Usually takes the residual out of x, so that the sum is as hard as the values that x drew.
Array draw_residual(Array& x, const Scenario& scenario, Random& random) {
  if (random.chance(0.25)) return random_groups(x.dtype, x.shape, scenario.axes, random);
  Array residual(x.dtype, x.shape);
  const bool cancels = random.chance(0.2);
  for (Index i = 0; i < x.size(); ++i) {
    const double whole = x[i];
    if (!std::isfinite(whole)) {
      if (random.chance(0.5)) continue;
      residual.set(i, whole);
      x.set(i, 1);
      continue;
    }
    residual.set(i, cancels ? 8 * random.normal() : whole * random.uniform());
    x.set(i, whole - residual[i]);
  }
  return residual;
}

template <const Operator& Plain>
void draw(Call& call, const Scenario& scenario, Random& random) {
  Plain.draw(call, scenario, random);
  Array x = call.input("x");
  Array residual = draw_residual(x, scenario, random);

  using Places = std::pair<std::string, std::string>;
  const Places places = random.pick<Places>({{"", ""},
                                             {"", ""},
                                             {"", ""},
                                             {"x", "residual"},
                                             {"x", "residual"},
                                             {"residual", "x"},
                                             {"", "x"},
                                             {"", "residual"},
                                             {"x", ""},
                                             {"residual", ""}});
  const Layout shared = call.outputs.at("y").layout;
  const bool are_alike = random.chance(0.55);
  const auto layout = [&](const std::string& name) {
    const bool is_written = name == "sum" || name == places.first || name == places.second;
    if (are_alike || random.chance(0.3)) return shared;
    return draw_layout(scenario, is_written ? Access::write : Access::read, random);
  };
  call.set_input("x", std::move(x), layout("x"));
  call.set_input("residual", std::move(residual), layout("residual"));
  call.outputs.at("y").in_place_of = places.first;
  call.outputs["sum"] = {.dtype = scenario.dtype,
                         .shape = scenario.shape,
                         .layout = layout("sum"),
                         .in_place_of = places.second};
}

template <const Operator& Plain>
void oracle(const Call& call, const Sinks& sinks) {
  const Sink sum = sinks("sum");
  const Array& residual = call.input("residual");
  Call on_sum = call;
  Array& x = on_sum.inputs.at("x").values;
  for (Index i = 0; i < x.size(); ++i) {
    // A double has more than twice the digits of the narrower types, so rounding twice is harmless.
    x.set(i, x[i] + residual[i]);
    sum(i, {.value = x[i], .scale = 0});
  }
  Plain.oracle(on_sum, sinks);
}

void invoke_layer_norm(const Views& views, const Options& given, const Context& context) {
  add_layer_norm(views.at("x"), views.at("residual"), views.at("y"), views.at("sum"),
                 layer_norm_options(views, given), context);
}

void invoke_rms_norm(const Views& views, const Options& given, const Context& context) {
  add_rms_norm(views.at("x"), views.at("residual"), views.at("y"), views.at("sum"),
               rms_norm_options(views, given), context);
}

}  // namespace

const Operator kAddLayerNorm = {"add_layer_norm",  {"x", "residual", "weight", "bias"},
                                AxisRule::any,     draw<kLayerNorm>,
                                invoke_layer_norm, oracle<kLayerNorm>};

const Operator kAddRmsNorm = {"add_rms_norm",  {"x", "residual", "weight"},
                              AxisRule::any,   draw<kRmsNorm>,
                              invoke_rms_norm, oracle<kRmsNorm>};

}  // namespace normkit::test
