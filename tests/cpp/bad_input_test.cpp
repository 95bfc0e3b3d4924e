// Bad input is refused by name, before anything is written.
#include <cstdint>

#include "support/backward_suite.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

using normkit::to_string;
using Words = std::vector<std::string>;
constexpr ErrorCode kBadType = ErrorCode::invalid_type;
constexpr ErrorCode kBadValue = ErrorCode::invalid_value;

/// Messages call y by the name that it has in every language's keyword argument.
std::string argument_name(const std::string& name) { return name == "y" ? "out" : name; }

class BadTensor : public Fixture {
 protected:
  /// Spoils each tensor of some valid calls in turn. `spoil` returns the words that the message
  /// must have beside the tensor's name, or nothing to pass a tensor over.
  static void expect_refusals(
      ErrorCode code,
      const std::function<std::optional<Words>(const std::string&, MutableTensorView&)>& spoil) {
    for_each_case(6, [&](Index, Random& random) {
      const Call call = draw({4, 6, 8}, {1}, Variety::dense, random);
      PlacedCall placed(call, device());
      for (auto& [name, view] : placed.views) {
        const MutableTensorView valid = view;
        if (std::optional<Words> words = spoil(name, view)) {
          words->push_back(argument_name(name));
          EXPECT_TRUE(is_refused(placed, code, *words)) << "with a bad " << name;
        }
        view = valid;
      }
      placed.run();
      EXPECT_TRUE(is_accurate(call, placed.results(), backend())) << "after the refusals";
    });
  }

  static bool is_first(const std::string& name) { return name == op().inputs.front(); }
};
INSTANTIATE_TEST_SUITE_P(, BadTensor, testing::ValuesIn(each_operator(each_backend())),
                         testing::PrintToStringParamName());
NORMKIT_BACKWARD_SUITE(BadTensor, each_of({&kNormalizeBackward, &kLrnBackward, &kGroupNormBackward},
                                          each_backend_with_gradients()));

TEST_P(BadTensor, NullAddress) {
  expect_refusals(kBadValue, [](const std::string&, MutableTensorView& view) {
    view.data = nullptr;
    return Words{"null"};
  });
}

TEST_P(BadTensor, AddressInsideAnElement) {
  expect_refusals(kBadValue, [](const std::string&, MutableTensorView& view) {
    view.data = static_cast<std::byte*>(view.data) + 1;
    return Words{"aligned"};
  });
}

TEST_P(BadTensor, UnknownDtype) {
  expect_refusals(kBadType, [](const std::string&, MutableTensorView& view) {
    view.dtype = static_cast<DType>(99);
    return Words{"99", "float"};
  });
}

TEST_P(BadTensor, IntegerDtype) {
  expect_refusals(kBadType, [](const std::string& name, MutableTensorView& view) {
    view.dtype = DType::int32;
    return name == "counts" ? std::nullopt : std::optional(Words{"int32", "float"});
  });
}

TEST_P(BadTensor, WrongShape) {
  expect_refusals(kBadValue, [](const std::string& name, MutableTensorView& view) {
    view.shape[0] = 3;
    return is_first(name) ? std::nullopt : std::optional(Words{to_string(view.shape), "(4, 6, 8)"});
  });
}

TEST_P(BadTensor, NegativeLength) {
  expect_refusals(kBadValue, [](const std::string&, MutableTensorView& view) {
    view.shape[0] = -4;
    return Words{"-4"};
  });
}

TEST_P(BadTensor, StridesOfAnotherRank) {
  expect_refusals(kBadValue, [](const std::string&, MutableTensorView& view) {
    view.strides.push_back(1);
    return Words{"strides", to_string(view.strides)};
  });
}

TEST_P(BadTensor, OverflowingShape) {
  expect_refusals(kBadValue, [](const std::string&, MutableTensorView& view) {
    const Index huge = Index{1} << 32;
    view = MutableTensorView(view.data, view.dtype, {huge, huge, 8}, {}, view.device);
    return Words{"4294967296"};
  });
}

TEST_P(BadTensor, OverflowingStrides) {
  for (const Index stride : {INT64_MAX, INT64_MIN, Index{1} << 62, -(Index{1} << 50)}) {
    expect_refusals(kBadValue, [&](const std::string&, MutableTensorView& view) {
      view.strides[0] = stride;
      return view.shape[0] == 1 ? std::nullopt : std::optional(Words{std::to_string(stride)});
    });
  }
}

TEST_P(BadTensor, OnAnotherDevice) {
  expect_refusals(kBadValue, [](const std::string& name, MutableTensorView& view) {
    view.device = Device::cuda(7);
    return is_first(name) ? std::nullopt : std::optional(Words{"cuda:7", to_string(device())});
  });
}

NORMKIT_SUITE(BadAxes, each_operator(each_backend(), AxisRule::one));
NORMKIT_BACKWARD_SUITE(BadAxes, each_of({&kLayerNormBackward, &kLrnBackward},
                                        each_backend_with_gradients()));

TEST_P(BadAxes, AreRefused) {
  for_each_case(1, [](Index, Random& random) {
    const Call call = draw({4, 6, 8}, {1}, Variety::dense, random);
    PlacedCall placed(call, device());
    for (const Index axis : {Index{3}, Index{-4}, Index{1} << 32, INT64_MIN}) {
      placed.options.axes = {axis};
      EXPECT_TRUE(is_refused(placed, kBadValue, {"axis", std::to_string(axis)}));
    }
    if (op().axis_rule != AxisRule::any) return;
    for (const Dims& repeated : {Dims{1, 1}, Dims{1, 0, -2}}) {
      placed.options.axes = repeated;
      EXPECT_TRUE(is_refused(placed, kBadValue, {"axis", to_string(repeated)}));
    }
  });
}

NORMKIT_SUITE(BadArgument, each_backend());

/// A valid float32 call on x of shape (8, 768), with its optional tensors drawn at random.
Call valid_call(const Operator& op) {
  Random random(1);
  Call call = random_call(op, {.shape = {8, 768}, .changes_dtype = false}, random);
  for (auto& [name, output] : call.outputs) output.in_place_of.clear();
  // Every back end can run it.
  return Backend{.name = "", .device = {}, .has_all_numbers = false, .select = {}}.fit(call);
}

testing::AssertionResult refuses(const Call& call, Device device, ErrorCode code,
                                 const Words& words) {
  return is_refused(PlacedCall(call, device), code, words);
}

TEST_P(BadArgument, Options) {
  struct Bad {
    const Operator* op;
    const char* name;
    double value;
    Words words;
  };
  std::vector<Bad> cases = {{&kLpNormalize, "p", 3, {"3", "1 or 2"}},
                            {&kLpNormalize, "p", 0, {"0", "1 or 2"}},
                            {&kLrn, "size", 0, {"0", "at least 1"}},
                            {&kLrn, "size", -5, {"-5"}},
                            {&kLrn, "beta", kNan, {"nan"}},
                            {&kLrn, "beta", kInfinity, {"inf"}},
                            {&kLrn, "even_window", 2, {"2", "onnx", "torch"}},
                            {&kGroupNorm, "groups", 0, {"0", "at least 1"}},
                            {&kGroupNorm, "groups", -4, {"-4"}},
                            {&kGroupNorm, "groups", 5, {"5", "divide", "768"}},
                            {&kGroupNorm, "groups", 1536, {"1536", "divide", "768"}},
                            {&kRmsNorm, "weight_offset", kNan, {"nan", "finite"}},
                            {&kRmsNorm, "weight_offset", 3e38, {"3e+38", "1e+30"}},
                            {&kAddRmsNorm, "weight_offset", -kInfinity, {"-inf", "finite"}}};
  for (const auto& [op, name] : {std::pair{&kLpNormalize, "eps"},
                                 {&kLayerNorm, "eps"},
                                 {&kNormalize, "eps"},
                                 {&kRmsNorm, "eps"},
                                 {&kAddLayerNorm, "eps"},
                                 {&kAddRmsNorm, "eps"},
                                 {&kGroupNorm, "eps"},
                                 {&kInstanceNorm, "eps"},
                                 {&kBatchNorm, "eps"},
                                 {&kLrn, "alpha"},
                                 {&kLrn, "bias"}}) {
    cases.push_back({op, name, -0.25, {"-0.25", "at least 0"}});
    cases.push_back({op, name, kNan, {"nan"}});
    cases.push_back({op, name, kInfinity, {"inf"}});
  }
  for (Bad& bad : cases) {
    Call call = valid_call(*bad.op);
    call.options.numbers[bad.name] = bad.value;
    bad.words.push_back(bad.name + std::string(" is "));
    EXPECT_TRUE(refuses(call, device(), kBadValue, bad.words));
  }
}

TEST_P(BadArgument, WeightShapeIsExplainedInFull) {
  Call call = valid_call(kLayerNorm);
  call.set_input("weight", Array(DType::float32, {512}));
  EXPECT_TRUE(refuses(call, device(), kBadValue,
                      {"layer_norm: weight has shape (512,), but the normalized axes of x (8, 768) "
                       "have shape (768,)"}));
}

TEST_P(BadArgument, WeightOfLowerRankNeedsTrailingAxes) {
  Call call = {.op = &kLayerNorm, .options = {.axes = {0}}};
  call.set_input("x", Array(DType::float32, {8, 768}));
  call.add_y();
  for (const Dims& shape : {Dims{768}, Dims{1, 8, 768}}) {
    call.set_input("weight", Array(DType::float32, shape));
    EXPECT_TRUE(refuses(call, device(), kBadValue, {"weight", to_string(shape), "(8,)"}));
  }
}

TEST_P(BadArgument, FloatTypesThatDoNotGoTogether) {
  for (const DType other : {DType::float16, DType::bfloat16, DType::float64}) {
    for (const char* name : {"weight", "bias"}) {
      Call call = valid_call(kLayerNorm);
      call.set_input(name, Array(other, {768}));
      EXPECT_TRUE(refuses(call, device(), kBadType, {name, to_string(other), "float32"}));
    }
    Call call = valid_call(kLrn);
    call.set_output("y", other, {8, 768});
    EXPECT_TRUE(refuses(call, device(), kBadType, {"out", to_string(other), "float32"}));
  }
  Call call = valid_call(kMoments);
  call.set_output("variance", DType::float16, {8, 1});
  EXPECT_TRUE(refuses(call, device(), kBadType, {"variance", "float16", "float32 or float64"}));
}

TEST_P(BadArgument, RankTooLow) {
  Call call = valid_call(kLrn);
  call.options.axes = {0};
  call.set_input("x", Array(DType::float32, {8}));
  call.add_y();
  EXPECT_TRUE(refuses(call, device(), kBadValue, {"x", "(8,)", "rank 2"}));

  call = valid_call(kMergeMoments);
  call.set_input("means", Array(DType::float32, {}));
  EXPECT_TRUE(refuses(call, device(), kBadValue, {"means", "()", "axis 0"}));
}

TEST_P(BadArgument, NoChannelAxis) {
  for (const Operator* op : {&kGroupNorm, &kInstanceNorm, &kBatchNorm}) {
    for (const Dims& shape : {Dims{}, Dims{8}}) {
      Call call = valid_call(*op);
      call.set_input("x", Array(DType::float32, shape));
      call.add_y();
      EXPECT_TRUE(refuses(call, device(), kBadValue, {"x", to_string(shape), "rank 2"}));
    }
  }
}

TEST_P(BadArgument, ChannelParametersDoNotBroadcast) {
  for (const Operator* op : {&kGroupNorm, &kInstanceNorm, &kBatchNorm}) {
    for (const Dims& shape : {Dims{}, Dims{1}, Dims{1, 768}, Dims{8, 768}}) {
      for (const char* name : {"weight", "bias"}) {
        Call call = valid_call(*op);
        call.set_input(name, Array(DType::float32, shape));
        EXPECT_TRUE(refuses(call, device(), kBadValue, {name, to_string(shape), "(768,)"}));
      }
    }
  }
}

TEST_P(BadArgument, HalfOfTheGivenStatistics) {
  for (const char* name : {"mean", "variance"}) {
    Call call = {.op = &kBatchNorm};
    call.set_input("x", Array(DType::float32, {8, 768}));
    call.set_input(name, Array(DType::float32, {768}));
    call.add_y();
    EXPECT_TRUE(refuses(call, device(), kBadValue, {"mean", "variance", "together"}));
  }
}

TEST_P(BadArgument, ResidualOrSumUnlikeX) {
  for (const Operator* op : {&kAddLayerNorm, &kAddRmsNorm}) {
    Call call = valid_call(*op);
    call.set_input("residual", Array(DType::float32, {768}));
    EXPECT_TRUE(refuses(call, device(), kBadValue, {"residual", "(768,)", "(8, 768)"}));
    call.set_input("residual", Array(DType::float16, {8, 768}));
    EXPECT_TRUE(refuses(call, device(), kBadType, {"residual", "float16", "float32"}));
    call = valid_call(*op);
    call.set_output("sum", DType::float64, {8, 768});
    EXPECT_TRUE(refuses(call, device(), kBadType, {"sum", "float64", "float32"}));
  }
}

TEST_P(BadArgument, BothOutputsInPlaceOfOneInput) {
  for (const Operator* op : {&kAddLayerNorm, &kAddRmsNorm}) {
    for (const char* input : {"x", "residual"}) {
      Call call = valid_call(*op);
      call.outputs.at("y").in_place_of = call.outputs.at("sum").in_place_of = input;
      EXPECT_TRUE(refuses(call, device(), kBadValue, {"out", "sum", "overlap"}));
    }
  }
}

TEST_P(BadArgument, CountsOnTheHost) {
  for (const auto& [count, text] : {std::pair{-2.0, "-2"}, {kNan, "nan"}, {kInfinity, "inf"}}) {
    Call call = valid_call(kMergeMoments);
    call.set_input("counts", Array(DType::float64, {8}, {1, 5, count}));
    call.inputs.at("counts").on_host = true;
    EXPECT_TRUE(refuses(call, device(), kBadValue, {"counts", text}));
  }
}

}  // namespace
}  // namespace normkit::test
