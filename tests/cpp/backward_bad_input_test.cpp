// What only the backward operators refuse. bad_input_test.cpp spoils their tensors.
#include "support/backward_suite.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

constexpr ErrorCode kBadType = ErrorCode::invalid_type;
constexpr ErrorCode kBadValue = ErrorCode::invalid_value;

Call valid_call(const Operator& op) {
  Random random(1);
  Call call = random_call(op, {.shape = {8, 24}, .changes_dtype = false}, random);
  call.set_output("dx", DType::float32, {8, 24});
  return call;
}

testing::AssertionResult refuses(const Call& call, Device device, ErrorCode code,
                                 const std::vector<std::string>& words) {
  return is_refused(PlacedCall(call, device), code, words);
}

NORMKIT_SUITE(BackwardBadInput, each_of(backward_operators(), each_backend_with_gradients()));

TEST_P(BackwardBadInput, GradientUnlikeX) {
  Call call = valid_call(op());
  call.set_input("dy", Array(DType::float32, {24}));
  EXPECT_TRUE(refuses(call, device(), kBadValue, {"dy", "(24,)", "(8, 24)"}));
  call.set_input("dy", Array(DType::float16, {8, 24}));
  EXPECT_TRUE(refuses(call, device(), kBadType, {"dy", "float16", "float32"}));
  call = valid_call(op());
  call.set_output("dx", DType::float64, {8, 24});
  EXPECT_TRUE(refuses(call, device(), kBadType, {"dx", "float64", "float32"}));
}

TEST_P(BackwardBadInput, NothingIsInPlace) {
  for (const char* input : {"x", "dy"}) {
    Call call = valid_call(op());
    call.outputs.at("dx").in_place_of = input;
    EXPECT_TRUE(refuses(call, device(), kBadValue, {"dx overlaps"}));
  }
}

NORMKIT_SUITE(BackwardBadArgument, each_backend_with_gradients());

TEST_P(BackwardBadArgument, Options) {
  struct Bad {
    const Operator* op;
    std::string name;
    double value;
  };
  std::vector<Bad> cases = {{&kLpNormalizeBackward, "p", 3},
                            {&kLrnBackward, "size", 0},
                            {&kLrnBackward, "beta", kNan},
                            {&kGroupNormBackward, "groups", 5},
                            {&kRmsNormBackward, "weight_offset", kNan},
                            {&kAddRmsNormBackward, "weight_offset", kInfinity}};
  for (const Operator* op : backward_operators())
    cases.push_back({op, op == &kLrnBackward ? "alpha" : "eps", -0.25});
  for (const Bad& bad : cases) {
    Call call = valid_call(*bad.op);
    call.options.numbers[bad.name] = bad.value;
    EXPECT_TRUE(refuses(call, device(), kBadValue, {bad.name + " is "}));
  }
}

TEST_P(BackwardBadArgument, ParameterGradients) {
  Call call = valid_call(kLayerNormBackward);
  call.set_input("weight", Array(DType::float32, {24}));
  call.set_output("dweight", DType::float32, {8, 24});
  EXPECT_TRUE(refuses(call, device(), kBadValue, {"dweight", "(8, 24)", "(24,)"}));
  call.set_output("dweight", DType::float32, {24});
  call.outputs.at("dweight").in_place_of = "weight";
  EXPECT_TRUE(refuses(call, device(), kBadValue, {"dweight overlaps weight"}));
}

TEST_P(BackwardBadArgument, DsumUnlikeTheSum) {
  for (const Operator* op : {&kAddLayerNormBackward, &kAddRmsNormBackward}) {
    Call call = valid_call(*op);
    call.set_input("dsum", Array(DType::float32, {24}));
    EXPECT_TRUE(refuses(call, device(), kBadValue, {"dsum", "(24,)", "of sum, (8, 24)"}));
  }
}

TEST_P(BackwardBadArgument, Statistics) {
  Call call = valid_call(kBatchNormBackward);
  call.inputs.erase("variance");
  call.set_input("mean", Array(DType::float32, {24}));
  EXPECT_TRUE(refuses(call, device(), kBadValue, {"mean", "variance", "together"}));
  call = valid_call(kNormalizeBackward);
  call.set_output("g_sum", DType::float16, {8});
  EXPECT_TRUE(refuses(call, device(), kBadType, {"g_sum", "float16", "float32 or float64"}));
}

NORMKIT_SUITE(BackwardUnavailable, each_of(backward_operators(), each_backend(DeviceKind::webgpu)));

TEST_P(BackwardUnavailable, IsRefused) {
  EXPECT_TRUE(refuses(backend().fit(valid_call(op())), device(), ErrorCode::unavailable,
                      {"webgpu", "cpu", "cuda"}));
}

}  // namespace
}  // namespace normkit::test
