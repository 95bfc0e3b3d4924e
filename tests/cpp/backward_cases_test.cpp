// Gradients that careless kernels get wrong.
#include <algorithm>
#include <cmath>

#include "support/backward_suite.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

/// Every output that the operator has, with one weight for each index of axis 1.
Call plain_call(const Operator& op, const Array& x, const Array& dy) {
  Call call = {.op = &op, .options = {.axes = {1}, .numbers = {}}};
  call.set_input("x", x);
  call.set_input("dy", dy);
  call.set_output("dx", x.dtype, x.shape);
  if (&op == &kLrnBackward) call.options.numbers["size"] = 5;
  if (&op == &kGroupNormBackward) call.options.numbers["groups"] = 2;
  if (&op == &kLrnBackward || &op == &kLpNormalizeBackward) return call;
  const Dims channels = {x.shape[1]};
  call.set_input("weight", Array(x.dtype, channels, {1.5, -0.75, 1}));
  call.set_output("dweight", statistics_dtype(x.dtype), channels);
  if (&op != &kRmsNormBackward) call.set_output("dbias", statistics_dtype(x.dtype), channels);
  return call;
}

Array scaled_normal(DType dtype, const Dims& shape, double mean, double spread, Random& random) {
  Array values(dtype, shape);
  for (Index i = 0; i < values.size(); ++i) values.set(i, mean + spread * random.normal());
  return values;
}

bool is_all(const Array& values, double wanted) {
  for (Index i = 0; i < values.size(); ++i) {
    if (values[i] != wanted) return false;
  }
  return true;
}

/// Fused rows, rows too odd for CUDA to fuse, and columns.
const std::array<Dims, 3>& shapes() {
  static const std::array<Dims, 3> all = {{{6, 768}, {6, 50}, {3, 12, 40}}};
  return all;
}

NORMKIT_SUITE(BackwardHardCases,
              each_of({&kLpNormalizeBackward, &kLayerNormBackward, &kRmsNormBackward, &kLrnBackward,
                       &kGroupNormBackward, &kBatchNormBackward},
                      each_backend_with_gradients()));

TEST_P(BackwardHardCases, LargeMeansAndExtremeScales) {
  struct Case {
    DType dtype;
    double mean;
    double spread;
    double dy;
  };
  const std::array<Case, 12> cases = {{{DType::float32, 1e6, 1, 1},
                                       {DType::float32, 1e7, 1, 1},
                                       {DType::float32, 0, 1e38, 1e20},
                                       {DType::float32, 0, 1e-30, 1e-20},
                                       {DType::bfloat16, 2e38, 2e37, 1e20},
                                       {DType::float16, 60'000, 100, 100},
                                       {DType::float64, 1e15, 1, 1},
                                       {DType::float64, 0, 1e289, 1e20},
                                       {DType::float64, 0, 1e-285, 1e-20},
                                       {DType::float64, 0, 1e-315, 1e-20},
                                       {DType::float64, 0, 4e307, 1e100},
                                       {DType::float32, 0, 1e-30, 1e-43}}};
  for_each_case(cases.size() * shapes().size(), [&](Index i, Random& random) {
    const auto [type, mean, spread, dy] = cases.at(i % cases.size());
    const Dims& shape = shapes().at(i / cases.size());
    Call call = plain_call(op(), scaled_normal(type, shape, mean, spread, random),
                           scaled_normal(type, shape, 0, dy, random));
    call.options.numbers["eps"] = 0;
    check(call);
  });
}

TEST_P(BackwardHardCases, ProductsOfDyUnderflow) {
  struct Case {
    DType dtype;
    double x;
    double dy;
    double weight;
  };
  const std::array<Case, 5> cases = {{{DType::float32, 1e-30, 1e-25, 1e-25},
                                      {DType::bfloat16, 1e-30, 1e-25, 1e-25},
                                      {DType::float32, 1, 1e-44, 1e30},
                                      {DType::float64, 1e-200, 1e-200, 1e-200},
                                      {DType::float64, 1, 1e-322, 1e200}}};
  for_each_case(cases.size() * (shapes().size() + 1), [&](Index i, Random& random) {
    const auto [type, x, dy, weight] = cases.at(i % cases.size());
    const std::size_t which = i / cases.size();
    const Dims shape = which < shapes().size() ? shapes().at(which) : Dims{2, 2, 5000};
    Call call = plain_call(op(), scaled_normal(type, shape, 0, x, random),
                           scaled_normal(type, shape, 0, dy, random));
    if (call.inputs.contains("weight"))
      call.set_input("weight", scaled_normal(type, {shape[1]}, 0, weight, random));
    call.options.numbers["eps"] = 0;
    check(call);
  });
}

TEST_P(BackwardHardCases, InfiniteDyShowsWhereThereIsNothingToDivideBy) {
  for_each_case(2 * shapes().size(), [](Index i, Random& random) {
    const Dims& shape = shapes().at(i / 2);
    const DType type = dtype(random);
    Call call = plain_call(op(), Array(type, shape), random_normal(type, shape, random));
    call.options.numbers[&op() == &kLrnBackward ? "bias" : "eps"] = 0;
    const Index at = random.between(0, element_count(shape) - 1);
    call.inputs.at("dy").values.set(at, i % 2 == 0 ? kInfinity : kNan);
    EXPECT_FALSE(std::isfinite(execute(call, device()).at("dx")[at]));
  });
}

TEST_P(BackwardHardCases, DyLiesUnlikeX) {
  for_each_case(2 * shapes().size(), [](Index i, Random& random) {
    const Dims& shape = shapes().at(i / 2);
    const DType type = dtype(random);
    const Array dy = random_normal(type, shape, random);
    Call call = plain_call(op(), random_normal(type, shape, random), dy);
    Layout layout = permuted_layout(shape, shape.size() == 2 ? Dims{1, 0} : Dims{0, 2, 1});
    for (int axis = 0; axis < shape.size() && i % 2 == 1; ++axis) layout.strides[axis] = 0;
    call.set_input("dy", dy, layout);
    check(call);
  });
}

TEST_P(BackwardHardCases, NanStaysWhereItIs) {
  for_each_case(2 * shapes().size(), [](Index i, Random& random) {
    const Dims& shape = shapes().at(i / 2);
    const DType type = dtype(random);
    Call call =
        plain_call(op(), random_normal(type, shape, random), random_normal(type, shape, random));
    const Index at = random.between(0, element_count(shape) - 1);
    call.inputs.at(i % 2 == 0 ? "x" : "dy").values.set(at, kNan);
    const Results results = execute(call, device());
    EXPECT_TRUE(std::isnan(results.at("dx")[at]));
    EXPECT_TRUE(is_accurate(call, results, backend()));
  });
}

TEST_P(BackwardHardCases, NothingToDivideByGivesZero) {
  const bool centres = &op() == &kLayerNormBackward || op().axis_rule == AxisRule::channels;
  for_each_case(kFloatTypes.size() * shapes().size(), [&](Index i, Random& random) {
    const Dims& shape = shapes().at(i / kFloatTypes.size());
    const DType type = kFloatTypes.at(i % kFloatTypes.size());
    Call call = plain_call(op(), Array(type, shape, {centres ? 1234.5 : 0}),
                           random_normal(type, shape, random));
    call.options.numbers[&op() == &kLrnBackward ? "bias" : "eps"] = 0;
    for (const auto& [name, values] : execute(call, device()))
      EXPECT_TRUE(name == "dbias" || is_all(values, 0)) << name << " of " << to_string(call);
  });
}

NORMKIT_SUITE(BackwardCases, each_backend_with_gradients());

TEST_P(BackwardCases, BiasGradientCountsEveryRow) {
  for_each_case(2, [](Index i, Random& random) {
    const Dims shape = {8192, i == 0 ? 32 : 5};
    Call call = plain_call(kLayerNormBackward, random_normal(DType::bfloat16, shape, random),
                           Array(DType::bfloat16, shape, {1}));
    call.outputs.at("dbias").dtype = DType::bfloat16;
    EXPECT_TRUE(is_all(execute(call, device()).at("dbias"), 8192));
  });
}

TEST_P(BackwardCases, RowsOfOneElementHaveNoWeightGradient) {
  for_each_case(2 * kFloatTypes.size(), [](Index i, Random& random) {
    const DType type = kFloatTypes.at(i / 2);
    // The squares of the tiny values underflow.
    const double spread = i % 2 == 0 ? 1000 : type == DType::float64 ? 1e-200 : 1e-30;
    const Call call =
        plain_call(kLayerNormBackward, scaled_normal(type, {500, 1}, 0, spread, random),
                   random_normal(type, {500, 1}, random));
    const Results results = execute(call, device());
    EXPECT_TRUE(is_all(results.at("dweight"), 0));
    EXPECT_TRUE(is_all(results.at("dx"), 0));
  });
}

// Equal terms round the same way at every step of a sum, and a mean then magnifies that.
TEST_P(BackwardCases, GroupsOfTwoValuesNearlyOffCentre) {
  constexpr std::array<Index, 5> kLengths = {8, 16, 32, 64, 256};
  for_each_case(2 * kLengths.size(), [&](Index i, Random& random) {
    const Index length = kLengths.at(i / 2);
    const Dims shape = {length, 400};
    Array x(DType::float32, shape);
    Array dy(DType::float32, shape);
    for (Index group = 0; group < shape[1]; ++group) {
      const double spread = 1.5 + 0.1 * random.normal();
      const double mean = spread * (0.5 + 0.005 * static_cast<double>(group));
      for (Index j = 0; j < length; ++j)
        x.set(j * shape[1] + group, 2 * j < length ? mean + spread : mean - spread);
      dy.set((length - 1) * shape[1] + group, 1);
    }
    Call call = plain_call(kBatchNormBackward, x, dy);
    if (i % 2 == 1) {
      call.inputs.at("x").layout = call.inputs.at("dy").layout = call.outputs.at("dx").layout =
          permuted_layout(shape, {1, 0});
    }
    check(call);
  });
}

TEST_P(BackwardCases, LrnOfZerosWithNoBias) {
  for_each_case(kFloatTypes.size(), [](Index i, Random& random) {
    Array x = random_normal(kFloatTypes.at(i), {2, 40, 9}, random);
    for (Index j = 0; j < x.size(); ++j) {
      if (x[j] < 0.5) x.set(j, 0);
    }
    Call call = plain_call(kLrnBackward, x, random_normal(x.dtype, x.shape, random));
    call.options.numbers["bias"] = 0;
    call.options.numbers["alpha"] = 1;
    check(call);
  });
}

NORMKIT_SUITE(SlowBackwardCases, each_backend_with_gradients());

TEST_P(SlowBackwardCases, MillionsOfEqualFloat64Terms) {
  for_each_case(1, [](Index, Random& random) {
    const Dims shape = {1'000'000, 2, 5};
    check(plain_call(kInstanceNormBackward, random_normal(DType::float64, shape, random),
                     Array(DType::float64, shape, {0.123})));
  });
}

TEST_P(BackwardCases, EmptyBatchGivesZeroParameterGradients) {
  const Array none(DType::float32, {0, 64});
  for (const Operator* op : {&kLayerNormBackward, &kGroupNormBackward, &kBatchNormBackward}) {
    const Results results = execute(plain_call(*op, none, none), device());
    for (const char* name : {"dweight", "dbias"})
      EXPECT_TRUE(is_all(results.at(name), 0)) << name << " of " << op->name;
  }
}

TEST_P(BackwardCases, NormAtEpsKeepsItsGradient) {
  for (const double p : {1, 2}) {
    for (const Index width : {2, 8}) {
      Array x(DType::float32, {1, width});
      x.set(0, 3);
      x.set(1, 4);
      Call call = plain_call(kLpNormalizeBackward, x, Array(x.dtype, x.shape, {1}));
      call.options.numbers = {{"p", p}, {"eps", p == 1 ? 7 : 5}};
      check(call);
    }
  }
}

TEST_P(BackwardCases, GivenStatisticsGiveADxThatIgnoresX) {
  Call call = plain_call(kBatchNormBackward, Array(DType::float32, {4, 3}, {3e38, -3e38}),
                         Array(DType::float32, {4, 3}, {1}));
  call.set_input("mean", Array(DType::float32, {3}));
  call.set_input("variance", Array(DType::float32, {3}, {1e-4}));
  check(call);
}

TEST_P(BackwardCases, GivenStatisticsWithTinyTerms) {
  for_each_case(3, [](Index i, Random& random) {
    const Dims shape = {4, 40};
    const auto of_rows = [](double value) { return Array(DType::float64, {4}, {value}); };
    // The second rstd is beyond float32, beside a mean that leaves no room to scale x.
    const double mean = i == 1 ? 0x1p100 : 0;
    Call call =
        plain_call(kNormalizeBackward, scaled_normal(DType::float32, shape, mean, 1e-20, random),
                   scaled_normal(DType::float32, shape, 0, i == 2 ? 0 : 1e-25, random));
    call.set_input("weight", scaled_normal(DType::float32, {40}, 0, i == 1 ? 1 : 1e-25, random));
    call.set_input("mean", of_rows(mean));
    call.set_input("variance", of_rows(i == 1 ? 1e-110 : 1e-40));
    if (i == 2) call.set_input("g_mean", of_rows(1e-50));
    for (const char* name : {"g_sum", "gx_sum"}) call.set_output(name, DType::float64, {4});
    call.options.numbers["eps"] = 0;
    check(call);
  });
}

/// Columns [first, first + count) of a matrix.
Array columns(const Array& matrix, Index first, Index count) {
  Array part(matrix.dtype, {matrix.shape[0], count});
  part.gather(matrix.element(first), row_major(matrix.shape));
  return part;
}

TEST_P(BackwardCases, AHugeGivenDistanceBringsBackATinyTerm) {
  Call call = {.op = &kNormalizeBackward, .options = {.axes = {1}, .numbers = {}}};
  call.set_input("x", Array(DType::float32, {1, 3}, {1e20, 2e20, 3e20}));
  call.set_input("dy", Array(DType::float32, {1, 3}, {1e-42}));
  call.set_input("weight", Array(DType::float32, {3}, {3e-3}));
  call.set_input("mean", Array(DType::float32, {1, 1}, {0}));
  call.set_input("variance", Array(DType::float32, {1, 1}, {1}));
  call.set_output("gx_sum", DType::float32, {1, 1});
  check(call);
}

TEST_P(BackwardCases, AHugeGivenDistanceBringsBackATinyActivatedDy) {
  const auto filled = [](double value) { return Array(DType::float32, {2}, {value}); };
  Call call = plain_call(kBatchNormBackward, Array(DType::float32, {3, 2}, {1e20}),
                         Array(DType::float32, {3, 2}, {1e-43}));
  for (const char* name : {"weight", "mean"}) call.set_input(name, filled(0));
  for (const char* name : {"bias", "variance"}) call.set_input(name, filled(1));
  call.options.numbers["activation"] = static_cast<int>(Activation::sigmoid);
  check(call);
}

TEST_P(BackwardCases, ABiasOfOneElementSumsAWholeTableOfWeights) {
  for_each_case(1, [](Index, Random& random) {
    const Dims shape = {200, 200};
    Call call = plain_call(kLayerNormBackward, random_normal(DType::float64, shape, random),
                           Array(DType::float64, shape, {3.3}));
    call.set_input("weight", random_normal(DType::float64, shape, random));
    call.set_output("dweight", DType::float64, shape);
    call.set_output("dbias", DType::float64, {1});
    check(call);
  });
}

TEST_P(BackwardCases, SplitRowsHaveTheGradientOfWholeOnes) {
  for_each_case(1, [](Index, Random& random) {
    constexpr Index kRows = 5;
    constexpr Index kWidth = 300;
    const Array x = scaled_normal(DType::float32, {kRows, kWidth}, 1e6, 1, random);
    const Array dy = scaled_normal(x.dtype, x.shape, 1, 1, random);
    Call measuring = {.op = &kMoments};
    measuring.set_input("x", x);
    for (const char* name : {"mean", "variance"})
      measuring.set_output(name, DType::float64, {kRows});
    const Results statistics = execute(measuring, device());

    // Each part starts at a multiple of the weights' period.
    std::map<Index, Call> parts;
    std::map<std::string, Array> means = {{"g", {DType::float64, {kRows}}},
                                          {"gx", {DType::float64, {kRows}}}};
    for (const auto& [first, count] : {std::pair<Index, Index>{0, 201}, {201, 0}, {201, 99}}) {
      Call part =
          plain_call(kNormalizeBackward, columns(x, first, count), columns(dy, first, count));
      for (const auto& [name, values] : statistics) part.set_input(name, values);
      parts[first] = part;
      part.outputs.clear();
      for (const auto& [name, mean] : means) part.set_output(name + "_sum", mean.dtype, mean.shape);
      const Results sums = execute(part, device());
      for (auto& [name, mean] : means) {
        for (Index row = 0; row < kRows; ++row)
          mean.set(row, mean[row] + sums.at(name + "_sum")[row] / kWidth);
      }
    }

    const Call whole = plain_call(kLayerNormBackward, x, dy);
    Results joined;
    for (const auto& [name, output] : whole.outputs) joined[name] = {output.dtype, output.shape};
    for (auto& [first, part] : parts) {
      for (const auto& [name, mean] : means) part.set_input(name + "_mean", mean);
      for (const auto& [name, values] : execute(part, device())) {
        Array& all = joined.at(name);
        values.scatter(&all.bytes.at(first * sizeof(float)), row_major(all.shape));
      }
    }
    EXPECT_TRUE(is_accurate(whole, joined, backend()));
  });
}

}  // namespace
}  // namespace normkit::test
