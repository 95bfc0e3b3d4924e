#include "operators/backward.hpp"

#include "normkit/backward.hpp"
#include "operators/channels.hpp"
#include "operators/draw_backward.hpp"
#include "operators/epilogue.hpp"
#include "operators/exact_gradients.hpp"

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
  return with_epilogue(options, given);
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
  lp_normalize_backward(views.at("dy"), views.at("x"), views.at("dx"), options, context);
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
  batch_norm_backward(views.at("dy"), views.at("x"), views.optional("dx"), options, context);
}

template <Divisor kDivisor>
void oracle(const Call& call, const Sinks& sinks) {
  expect_gradients(call, kDivisor, sinks);
}

void oracle_over_channels(const Call& call, const Sinks& sinks) {
  const Dims& shape = call.input("x").shape;
  const auto groups = static_cast<Index>(call.options.get("groups", 0));
  const Dims grouped = groups == 0 ? grouped_shape(shape, shape[1], 1)
                                   : grouped_shape(shape, groups, shape[1] / groups);
  Call own = regrouped(call, grouped, call.op == &kBatchNormBackward ? Dims{0, 2, 3} : Dims{2, 3});
  for (auto& [name, output] : own.outputs)
    output.shape = name == "dx" ? grouped : Dims{1, grouped[1], grouped[2], 1};
  expect_gradients(own, Divisor::deviation, sinks);
}

}  // namespace

const Operator kLpNormalizeBackward = {"lp_normalize_backward",
                                       {"x", "dy"},
                                       AxisRule::any,
                                       draw<kLpNormalize, BackwardTensors{}>,
                                       invoke_lp,
                                       oracle<Divisor::norm>};

const Operator kLayerNormBackward = {"layer_norm_backward",
                                     {"x", "dy"},
                                     AxisRule::any,
                                     draw<kLayerNorm, kAffine>,
                                     invoke_plain<LayerNormBackwardOptions, layer_norm_backward>,
                                     oracle<Divisor::deviation>};

const Operator kRmsNormBackward = {"rms_norm_backward",
                                   {"x", "dy"},
                                   AxisRule::any,
                                   draw<kRmsNorm, BackwardTensors{.dweight = true}>,
                                   invoke_plain<RmsNormBackwardOptions, rms_norm_backward>,
                                   oracle<Divisor::root_mean_square>};

const Operator kAddLayerNormBackward = {
    "add_layer_norm_backward",
    {"x", "dy"},
    AxisRule::any,
    draw<kLayerNorm, BackwardTensors{.dweight = true, .dbias = true, .dsum = true}>,
    invoke_add<LayerNormBackwardOptions, add_layer_norm_backward>,
    oracle<Divisor::deviation>};

const Operator kAddRmsNormBackward = {
    "add_rms_norm_backward",
    {"x", "dy"},
    AxisRule::any,
    draw<kRmsNorm, BackwardTensors{.dweight = true, .dsum = true}>,
    invoke_add<RmsNormBackwardOptions, add_rms_norm_backward>,
    oracle<Divisor::root_mean_square>};

const Operator kNormalizeBackward = {
    "normalize_backward",
    {"x", "dy"},
    AxisRule::any,
    draw<kNormalize, BackwardTensors{.dweight = true, .dbias = true, .group_sums = true}>,
    invoke_normalize,
    oracle<Divisor::deviation>};

const Operator kLrnBackward = {"lrn_backward", {"x", "dy"},
                               AxisRule::one,  draw<kLrn, BackwardTensors{}>,
                               invoke_lrn,     expect_lrn_gradients};

const Operator kGroupNormBackward = {"group_norm_backward",     {"x", "dy"},  AxisRule::channels,
                                     draw<kGroupNorm, kAffine>, invoke_group, oracle_over_channels};

const Operator kInstanceNormBackward = {
    "instance_norm_backward",
    {"x", "dy"},
    AxisRule::channels,
    draw<kInstanceNorm, kAffine>,
    invoke_plain<InstanceNormBackwardOptions, instance_norm_backward>,
    oracle_over_channels};

const Operator kBatchNormBackward = {"batch_norm_backward",     {"x", "dy"},  AxisRule::channels,
                                     draw<kBatchNorm, kAffine>, invoke_batch, oracle_over_channels};

}  // namespace normkit::test
