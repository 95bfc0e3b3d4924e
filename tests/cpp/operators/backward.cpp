#include "operators/backward.hpp"

#include "normkit/backward.hpp"
#include "operators/draw_backward.hpp"
#include "operators/exact_gradients.hpp"
#include "operators/neighbours.hpp"

namespace normkit::test {
namespace {

template <const Operator& kForward, BackwardTensors kTensors>
void draw(Call& call, const Scenario& scenario, Random& random) {
  draw_backward(call, kForward, kTensors, scenario, random);
}

constexpr BackwardTensors kAffine = {.dweight = true, .dbias = true};

/// Those of the common options that `Own` has.
template <class Own>
Own options_of(const Views& views, const Options& given) {
  Own options;
  options.eps = given.get("eps", options.eps);
  if constexpr (requires { options.axes; }) options.axes = given.axes;
  if constexpr (requires { options.bias; }) {
    options.bias = views.optional("bias");
    options.dbias = views.optional("dbias");
  }
  if constexpr (requires { options.weight_offset; })
    options.weight_offset = given.get("weight_offset", 0);
  if constexpr (requires { options.weight; }) {
    options.weight = views.optional("weight");
    options.dweight = views.optional("dweight");
  }
  if constexpr (requires { options.dscale; }) {
    options.dscale = views.optional("dscale");
    options.dshift = views.optional("dshift");
  }
  if constexpr (requires { options.dx_scale; }) {
    options.dx_scale = views.optional("dx_scale");
    options.addend = views.optional("addend");
    options.dresidual = views.optional("dresidual");
  }
  if constexpr (requires { options.saved_mean; }) options.saved_mean = views.optional("saved_mean");
  if constexpr (requires { options.saved_rstd; }) options.saved_rstd = views.optional("saved_rstd");
  return with_neighbours(options, views, given);
}

template <class Own, auto kFunction>
void invoke_plain(const Views& views, const Options& given, const Context& context) {
  kFunction(views.at("dy"), views.at("x"), views.optional("dx"), options_of<Own>(views, given),
            context);
}

template <class Own, auto kFunction>
void invoke_add(const Views& views, const Options& given, const Context& context) {
  kFunction(views.at("dy"), views.optional("dsum"), views.at("x"), views.optional("dx"),
            options_of<Own>(views, given), context);
}

void invoke_lp(const Views& views, const Options& given, const Context& context) {
  auto options = options_of<LpNormalizeOptions>(views, given);
  options.p = static_cast<int>(given.get("p", options.p));
  lp_normalize_backward(views.at("dy"), views.at("x"), views.at("dx"), options, context,
                        {views.optional("dscale"), views.optional("dshift")});
}

void invoke_normalize(const Views& views, const Options& given, const Context& context) {
  auto options = options_of<NormalizeBackwardOptions>(views, given);
  options.g_sum = views.optional("g_sum");
  options.gx_sum = views.optional("gx_sum");
  options.g_mean = views.optional("g_mean");
  options.gx_mean = views.optional("gx_mean");
  normalize_backward(views.at("dy"), views.at("x"), views.at("mean"), views.at("variance"),
                     views.optional("dx"), options, context);
}

void invoke_lrn(const Views& views, const Options& given, const Context& context) {
  LrnOptions options = {.axis = given.axes[0]};
  options.alpha = given.get("alpha", options.alpha);
  options.beta = given.get("beta", options.beta);
  options.bias = given.get("bias", options.bias);
  options.even_window = static_cast<EvenWindow>(static_cast<int>(given.get("even_window", 0)));
  lrn_backward(views.at("dy"), views.at("x"), static_cast<Index>(given.numbers.at("size")),
               views.at("dx"), options, context);
}

void invoke_group(const Views& views, const Options& given, const Context& context) {
  const auto options = options_of<GroupNormBackwardOptions>(views, given);
  group_norm_backward(views.at("dy"), views.at("x"), static_cast<Index>(given.numbers.at("groups")),
                      views.optional("dx"), options, context);
}

void invoke_batch(const Views& views, const Options& given, const Context& context) {
  auto options = options_of<BatchNormBackwardOptions>(views, given);
  options.mean = views.optional("mean");
  options.variance = views.optional("variance");
  options.saved_variance = views.optional("saved_variance");
  batch_norm_backward(views.at("dy"), views.at("x"), views.optional("dx"), options, context);
}

}  // namespace

const Operator kLpNormalizeBackward = {"lp_normalize_backward",
                                       {"x", "dy"},
                                       AxisRule::any,
                                       draw<kLpNormalize, BackwardTensors{}>,
                                       invoke_lp,
                                       expect_gradients};

const Operator kLayerNormBackward = {"layer_norm_backward",
                                     {"x", "dy"},
                                     AxisRule::any,
                                     draw<kLayerNorm, kAffine>,
                                     invoke_plain<LayerNormBackwardOptions, layer_norm_backward>,
                                     expect_gradients};

const Operator kRmsNormBackward = {"rms_norm_backward",
                                   {"x", "dy"},
                                   AxisRule::any,
                                   draw<kRmsNorm, BackwardTensors{.dweight = true}>,
                                   invoke_plain<RmsNormBackwardOptions, rms_norm_backward>,
                                   expect_gradients};

const Operator kAddLayerNormBackward = {
    "add_layer_norm_backward",
    {"x", "dy"},
    AxisRule::any,
    draw<kLayerNorm, BackwardTensors{.dweight = true, .dbias = true, .dsum = true}>,
    invoke_add<LayerNormBackwardOptions, add_layer_norm_backward>,
    expect_gradients};

const Operator kAddRmsNormBackward = {
    "add_rms_norm_backward",
    {"x", "dy"},
    AxisRule::any,
    draw<kRmsNorm, BackwardTensors{.dweight = true, .dsum = true}>,
    invoke_add<RmsNormBackwardOptions, add_rms_norm_backward>,
    expect_gradients};

const Operator kNormalizeBackward = {
    "normalize_backward",
    {"x", "dy"},
    AxisRule::any,
    draw<kNormalize, BackwardTensors{.dweight = true, .dbias = true, .group_sums = true}>,
    invoke_normalize,
    expect_gradients};

const Operator kLrnBackward = {"lrn_backward", {"x", "dy"},
                               AxisRule::one,  draw<kLrn, BackwardTensors{}>,
                               invoke_lrn,     expect_lrn_gradients};

const Operator kGroupNormBackward = {"group_norm_backward",     {"x", "dy"},  AxisRule::channels,
                                     draw<kGroupNorm, kAffine>, invoke_group, expect_gradients};

const Operator kInstanceNormBackward = {
    "instance_norm_backward",
    {"x", "dy"},
    AxisRule::channels,
    draw<kInstanceNorm, kAffine>,
    invoke_plain<InstanceNormBackwardOptions, instance_norm_backward>,
    expect_gradients};

const Operator kBatchNormBackward = {"batch_norm_backward",     {"x", "dy"},  AxisRule::channels,
                                     draw<kBatchNorm, kAffine>, invoke_batch, expect_gradients};

}  // namespace normkit::test
