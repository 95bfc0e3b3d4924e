// Every activation and every change of type, on every operator. The other suites draw them at
// random, and so bring them to each schedule.
#include "operators/epilogue.hpp"

#include <cmath>

#include "support/backward_suite.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

using normkit::to_string;

const std::vector<const Operator*>& operators_with_epilogue() {
  static const std::vector operators = {
      &kLpNormalize, &kLayerNorm, &kNormalize,    &kRmsNorm,   &kAddLayerNorm,
      &kAddRmsNorm,  &kGroupNorm, &kInstanceNorm, &kBatchNorm, &kMeanVarianceNormalize};
  return operators;
}

std::vector<const Operator*> gradients_with_epilogue() {
  std::vector<const Operator*> operators = backward_operators();
  std::erase(operators, &kLrnBackward);
  return operators;
}

class Epilogue : public Fixture {
 protected:
  static constexpr Index kShapeCount = 6;

  /// Short, ordinary and long rows, short and long columns, and any strides.
  static Scenario shape(Index which) {
    static const std::array<Scenario, kShapeCount> scenarios = {{
        {.shape = {70, 4, 3}, .channels_last = false},
        {.shape = {2, 3, 768}, .channels_last = false},
        {.shape = {1, 1, 20'008}, .channels_last = false},
        {.shape = {2, 6, 200}, .axes = {1}},
        {.shape = {1, 16, 601}, .channels_last = true},
        {.shape = {5, 6, 7, 9}, .axes = {0, 2}, .variety = Variety::any},
    }};
    return scenarios.at(which);
  }

  static bool is_gradient() { return op().name.ends_with("_backward"); }

  static Call plain_call(DType dtype) {
    Random random(1);
    Call call = draw(
        {.shape = {4, 8}, .dtype = dtype, .activation = Activation::none, .changes_dtype = false},
        random);
    for (auto& [name, output] : call.outputs) output.in_place_of.clear();
    return call;
  }

  static testing::AssertionResult refuses(const Call& call, ErrorCode code,
                                          const std::vector<std::string>& words) {
    return is_refused(PlacedCall(call, device()), code, words);
  }
};
INSTANTIATE_TEST_SUITE_P(, Epilogue,
                         testing::ValuesIn(each_of(operators_with_epilogue(), each_backend())),
                         testing::PrintToStringParamName());
NORMKIT_BACKWARD_SUITE(Epilogue, each_of(gradients_with_epilogue(), each_backend_with_gradients()));

TEST_P(Epilogue, EachActivation) {
  for_each_case(kShapeCount * std::ssize(kActivations), [](Index i, Random& random) {
    Scenario scenario = shape(i % kShapeCount);
    scenario.activation = kActivations.at(i / kShapeCount);
    check(draw_in_any_dtype(scenario, random));
  });
}

TEST_P(Epilogue, EachChangeOfType) {
  static constexpr std::array kTypes = {DType::float16, DType::bfloat16, DType::float32,
                                        DType::float32};
  for_each_case(kShapeCount * std::ssize(kTypes), [](Index i, Random& random) {
    Scenario scenario = shape(i % kShapeCount);
    scenario.dtype = kTypes.at(i / kShapeCount);
    scenario.changes_dtype = true;
    check(draw(scenario, random));
  });
}

TEST_P(Epilogue, BadValuesAreRefused) {
  struct Bad {
    std::string name;
    double value;
    std::vector<std::string> words;
  };
  for (Bad bad : std::vector<Bad>{{"activation", 8, {"8", "none", "silu", "gelu_tanh"}},
                                  {"activation", -1, {"-1"}},
                                  {"dtype", static_cast<int>(DType::int32), {"float16", "float64"}},
                                  {"dtype", 99, {"99"}},
                                  {"negative_slope", kNan, {"nan", "finite"}},
                                  {"negative_slope", -kInfinity, {"-inf", "finite"}},
                                  {"negative_slope", 1e31, {"1e+31", "1e+30"}}}) {
    Call call = plain_call(DType::float32);
    call.options.numbers[bad.name] = bad.value;
    bad.words.push_back(bad.name + " is ");
    EXPECT_TRUE(refuses(call, ErrorCode::invalid_value, bad.words));
  }
}

TEST_P(Epilogue, OtherChangesOfTypeAreRefused) {
  for (const auto& [from, to] : {std::pair{DType::float16, DType::bfloat16},
                                 {DType::bfloat16, DType::float64},
                                 {DType::float32, DType::float64},
                                 {DType::float64, DType::float32}}) {
    if (!backend().has(from)) continue;
    Call call = plain_call(from);
    call.options.numbers["dtype"] = static_cast<int>(to);
    EXPECT_TRUE(refuses(call, ErrorCode::invalid_type, {"dtype is " + to_string(to)}));
  }
}

TEST_P(Epilogue, AnIntegerTypeIsRefusedByName) {
  Call call = plain_call(DType::float32);
  call.options.numbers["dtype"] = static_cast<int>(DType::int32);
  EXPECT_TRUE(refuses(call, ErrorCode::invalid_value, {"dtype is int32"}));
}

TEST_P(Epilogue, ResultUnlikeTheDtypeIsRefused) {
  Call call = plain_call(DType::float16);
  call.options.numbers["dtype"] = static_cast<int>(DType::float32);
  const std::string name = is_gradient() ? "dy" : "out";
  EXPECT_TRUE(refuses(call, ErrorCode::invalid_type, {name + " has dtype float16", "float32"}));
}

NORMKIT_SUITE(EpilogueInPlace, each_of(operators_with_epilogue(), each_backend()));

TEST_P(EpilogueInPlace, IsRefusedForAnotherType) {
  for_each_case(1, [](Index, Random& random) {
    const Call call = draw({.shape = {4, 8}, .changes_dtype = true}, random);
    PlacedCall placed(call, device());
    placed.views.at("y").data = placed.views.at("x").data;
    EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value, {"out", "overlap"}));
  });
}

NORMKIT_SUITE(ActivationRange, each_dtype(each_backend()));

/// Steps of 1/64 where the activations curve, and every binade of the type, with both signs.
Array every_magnitude(DType dtype) {
  std::vector<double> values = {kNan, format_of(dtype).largest() / 2};
  for (int step = 0; step < 64 * 20; ++step) values.push_back(step / 64.0);
  const Format& format = format_of(dtype);
  for (int exponent = format.min_exponent - 4; exponent < format.max_exponent; ++exponent)
    values.push_back(std::ldexp(1.3, exponent));
  for (const double value : std::vector(values)) values.push_back(-value);
  return {dtype, {std::ssize(values)}, values};
}

// A row of ones has an x̂ of 1, so the weight is what the activation is given, and the bound is
// relative to it.
TEST_P(ActivationRange, ValuesAndSlopes) {
  for_each_case(std::ssize(kActivations), [](Index i, Random& random) {
    const Array weight = every_magnitude(dtype(random));
    const Array ones(weight.dtype, {1, weight.size()}, {1});
    Call call = {.op = &kRmsNorm};
    call.options.numbers = {{"eps", 0}, {"activation", static_cast<int>(kActivations.at(i))}};
    call.set_input("x", ones);
    call.set_input("weight", weight);
    call.add_y();
    check(call);

    if (device().kind == DeviceKind::webgpu) return;
    call.op = &kRmsNormBackward;
    call.set_input("dy", ones);
    call.outputs.clear();
    call.set_output("dweight", statistics_dtype(weight.dtype), weight.shape);
    check(call);
  });
}

}  // namespace
}  // namespace normkit::test
