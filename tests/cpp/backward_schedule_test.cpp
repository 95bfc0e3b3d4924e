// Each schedule of the backward pass, and the sizes at which one gives way to another.
#include <algorithm>

#include "normkit/runtime.hpp"
#include "support/backward_suite.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

constexpr std::array kNarrowTypes = {DType::float16, DType::bfloat16, DType::float32};

/// Lets CUDA take several elements at once.
Call aligned(Call call) {
  for (auto& [name, input] : call.inputs) input.layout.misalignment = 0;
  for (auto& [name, output] : call.outputs) output.layout.misalignment = 0;
  return call;
}

/// With such values as a model has, for which no group takes a careful path.
Call tamed(Call call, double mean, Random& random) {
  for (auto& [name, input] : call.inputs) {
    if (name == "variance") continue;
    Array values = input.values;
    for (Index i = 0; i < values.size(); ++i)
      values.set(i, random.normal() + (name == "x" || name == "mean" ? mean : 0));
    call.set_input(name, values, Layout(input.layout));
  }
  return call;
}

class BackwardRows : public Fixture {
 protected:
  /// Aligned rows of a narrow type that all have the same parameters, as the fused kernels need.
  static Call draw_rows(const Dims& shape, Random& random) {
    return draw_rows(shape, random.pick(kNarrowTypes), random);
  }

  static Call draw_rows(const Dims& shape, DType dtype, Random& random) {
    Call call = aligned(draw(
        {.shape = shape, .dtype = dtype, .activation = Activation::none, .changes_dtype = false},
        random));
    const Dims row = {shape[shape.size() - 1]};
    if (call.inputs.contains("weight") && call.input("weight").shape != row)
      call.set_input("weight", random_normal(call.input("weight").dtype, row, random));
    for (auto& [name, output] : call.outputs) {
      if (name != "dx") call.set_output(name, output.dtype, row);
    }
    return call;
  }
};
INSTANTIATE_TEST_SUITE_P(, BackwardRows,
                         testing::ValuesIn(each_of({&kLpNormalizeBackward, &kLayerNormBackward,
                                                    &kRmsNormBackward, &kAddLayerNormBackward,
                                                    &kAddRmsNormBackward},
                                                   each_backend_with_gradients())),
                         testing::PrintToStringParamName());

TEST_P(BackwardRows, Short) {
  const std::array<Index, 18> widths = {2,  4,  7,  8,  9,  12,  16,  24,  31,
                                        32, 40, 48, 64, 96, 128, 136, 192, 264};
  for_each_case(2 * widths.size(), [&](Index i, Random& random) {
    check(draw_rows({random.between(1, 140), widths.at(i / 2)}, random));
  });
}

TEST_P(BackwardRows, OrdinaryAndLong) {
  const std::array<Index, 20> widths = {384,  512,  520,   768,   776,    1000,  1024,
                                        1536, 2048, 2560,  3001,  4096,   5120,  7168,
                                        8192, 8200, 12288, 12296, 32'768, 32'776};
  for_each_case(widths.size(), [&](Index i, Random& random) {
    const Index width = widths.at(i);
    check(draw_rows({random.between(1, 2 + 20'000 / width), width}, random));
  });
}

TEST_P(BackwardRows, SlicedHeads) {
  for_each_case(kNarrowTypes.size(), [](Index i, Random& random) {
    Call call = draw_rows({37, 5, 64}, kNarrowTypes.at(i), random);
    call.inputs.at("x").layout.strides = {3 * 5 * 64, 64, 1};
    call.inputs.at("dy").layout = permuted_layout({37, 5, 64}, {1, 0, 2});
    check(call);
  });
}

TEST_P(BackwardRows, EachOutputAlone) {
  for_each_case(6, [](Index i, Random& random) {
    const Call all = draw_rows({33, i % 2 == 0 ? 72 : 1032}, random);
    for (const auto& output : all.outputs) {
      Call call = all;
      call.outputs = {output};
      check(call);
    }
  });
}

TEST_P(BackwardRows, StayInsideTheirMemory) {
  for_each_case(8, [](Index, Random& random) {
    Call call = draw_rows({random.between(1, 9), 8 * random.between(1, 150)}, random);
    for (auto& [name, input] : call.inputs) input.layout.edge = Edge::last_element;
    for (auto& [name, output] : call.outputs) output.layout.edge = Edge::last_element;
    check(call);
  });
}

class BackwardManyRows : public BackwardRows {};
INSTANTIATE_TEST_SUITE_P(, BackwardManyRows,
                         testing::ValuesIn(each_of({&kAddLayerNormBackward},
                                                   each_backend_with_gradients())),
                         testing::PrintToStringParamName());

// A GPU's teams take several rows each, and so go round their buffers in shared memory.
TEST_P(BackwardManyRows, KeepTheirSumsAndTheirBits) {
  const std::array<Dims, 3> shapes = {{{150'001, 8}, {4001, 264}, {701, 2048}}};
  for_each_case(shapes.size(), [&](Index i, Random& random) {
    const Dims& shape = shapes.at(i);
    Call call = draw_rows(shape, kNarrowTypes.at(i), random);
    call.set_output("dx", kNarrowTypes.at(i), shape);
    for (const char* name : {"dweight", "dbias"}) call.set_output(name, DType::float32, {shape[1]});
    set_num_threads(1);
    const Results results = execute(call, device());
    EXPECT_TRUE(is_accurate(call, results, backend()));
    set_num_threads(3);
    EXPECT_TRUE(has_same_bits(execute(call, device()), results));
  });
}

NORMKIT_SUITE(BackwardStages, each_of({&kLpNormalizeBackward, &kAddLayerNormBackward,
                                       &kRmsNormBackward, &kNormalizeBackward, &kLrnBackward},
                                      each_backend_with_gradients()));

TEST_P(BackwardStages, RowsAndColumns) {
  const std::array<Scenario, 12> scenarios = {{
      {.shape = {3001, 3}},
      {.shape = {300, 31}},
      {.shape = {300, 32}},
      {.shape = {9, 1028}, .variety = Variety::padded},
      {.shape = {1, 70'001}},
      {.shape = {2, 33'000}},
      {.shape = {20'001, 3}, .axes = {0}},
      {.shape = {300, 132}, .axes = {0}},
      {.shape = {2, 24, 601}, .axes = {1}},
      {.shape = {21, 3, 196}, .axes = {0, 2}},
      {.shape = {2, 300, 4, 10}, .axes = {1, 3}},
      {.shape = {5, 13, 7, 3, 17}, .axes = {0, 2, 4}, .variety = Variety::any},
  }};
  for_each_case(scenarios.size(), [&](Index i, Random& random) {
    const Call call = aligned(draw_in_any_dtype(scenarios.at(i), random));
    check(call);
    check(tamed(call, random.pick({0.5, 2.0}), random));
  });
}

NORMKIT_SUITE(BackwardChannels,
              each_of({&kGroupNormBackward, &kInstanceNormBackward, &kBatchNormBackward},
                      each_backend_with_gradients()));

TEST_P(BackwardChannels, InEitherOrder) {
  const std::array<Scenario, 8> scenarios = {{
      {.shape = {20, 96, 7}, .groups = 32},
      {.shape = {3, 24, 31}, .groups = 4},
      {.shape = {3, 24, 32}, .groups = 4},
      {.shape = {2, 64, 14, 14}, .groups = 32},
      {.shape = {2, 320, 6, 6}, .groups = 32},
      {.shape = {1, 520, 40}, .groups = 2},
      {.shape = {1, 2, 33'001}, .groups = 1},
      {.shape = {301, 96}, .groups = 4},
  }};
  for_each_case(2 * scenarios.size(), [&](Index i, Random& random) {
    Scenario scenario = scenarios.at(i / 2);
    scenario.channels_last = i % 2 == 1;
    check(aligned(draw_in_any_dtype(scenario, random)));
  });
}

TEST_P(BackwardChannels, SmallPlanes) {
  for_each_case(40, [](Index, Random& random) {
    const Index groups = random.pick({1, 3, 32});
    const Index channels = groups * random.pick({1, 2, 5, groups == 32 ? 3 : 70});
    const Dims shape = {random.pick({1, 3, 9, 70}), channels, random.pick({1, 2, 4, 16, 49})};
    if (element_count(shape) > 100'000) return;
    check(tamed(draw_in_any_dtype({.shape = shape, .groups = groups}, random), 0.5, random));
  });
}

NORMKIT_SUITE(BackwardLargeGroups,
              each_of({&kGroupNormBackward, &kBatchNormBackward}, each_backend_with_gradients()));

// These are too large for a CPU's cache, and so have their pivots guessed from a sample.
TEST_P(BackwardLargeGroups, AreSharedAmongThreads) {
  for_each_case(2, [](Index i, Random& random) {
    const Scenario scenario = {.shape = {1, i == 0 ? 1 : 5, i == 0 ? 530'001 : 106'001},
                               .dtype = DType::float64,
                               .channels_last = i == 1,
                               .groups = 1,
                               .given_statistics = false};
    const Call call = tamed(draw(scenario, random), random.pick({3.0, 1e7}), random);
    set_num_threads(1);
    const Results results = execute(call, device());
    EXPECT_TRUE(is_accurate(call, results, backend()));
    set_num_threads(3);
    EXPECT_TRUE(has_same_bits(execute(call, device()), results));
  });
}

NORMKIT_SUITE(BackwardLrn, each_of({&kLrnBackward}, each_backend_with_gradients()));

TEST_P(BackwardLrn, WindowsOfAnySize) {
  constexpr std::array<Index, 12> kSizes = {1,  2,   5,   15,  16,   17,
                                            64, 127, 128, 150, 1100, Index{1} << 40};
  for_each_case(2 * kSizes.size(), [&](Index i, Random& random) {
    const Index size = kSizes.at(i / 2);
    const Dims shape = size < 20    ? Dims{2, random.pick({3, 37, 150}), random.pick({1, 7, 131})}
                       : size < 200 ? Dims{1, 1300, random.pick({1, 3})}
                                    : Dims{1, 600, 2};
    Call call = tamed(draw_in_any_dtype({.shape = shape, .axes = {1}}, random), 0.5, random);
    for (auto& [name, input] : call.inputs)
      input.layout = permuted_layout(shape, i % 2 == 0 ? Dims{0, 2, 1} : Dims{0, 1, 2});
    call.options.numbers["size"] = static_cast<double>(size);
    call.options.numbers["alpha"] = random.pick({1.0, 100.0});
    call.options.numbers["beta"] = random.pick({0.5, 0.75, 1.0, -1.3, 4.0});
    call.options.numbers["bias"] = random.pick({0.01, 2.0});
    check(call);
  });
}

NORMKIT_SUITE(BackwardParameters, each_dtype(each_backend_with_gradients()));

TEST_P(BackwardParameters, OfAnyTwoShapes) {
  const Dims shape = {3, 36, 40};
  const std::array<Dims, 5> shapes = {{{40}, {3, 1, 40}, {36, 1}, {}, shape}};
  for_each_case(shapes.size() * shapes.size(), [&](Index i, Random& random) {
    Call call =
        aligned(random_call(kLayerNormBackward, {.shape = shape, .dtype = dtype(random)}, random));
    const Dims& weights = shapes.at(i / shapes.size());
    call.set_input("weight", random_normal(dtype(random), weights, random));
    call.set_output("dweight", dtype(random), weights);
    call.set_output("dbias", dtype(random), shapes.at(i % shapes.size()));
    check(call);
  });
}

}  // namespace
}  // namespace normkit::test
