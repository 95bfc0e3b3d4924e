// The shapes at which a back end changes its way of working.
#include <algorithm>
#include <vector>

#include "support/fixture.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

bool is_prime(Index number) {
  for (Index factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return false;
  }
  return true;
}

constexpr int kWidthsPerPower = 5;

/// A power of two, its neighbours, and a prime and a multiple of 8 between it and the last power.
Index width_near_power(Index exponent, Index variant, Random& random) {
  const Index power = Index{1} << exponent;
  if (variant < 3) return power + variant - 1;
  Index width = random.between(power / 2 + 8, power);
  if (variant == 3) return width / 8 * 8;
  while (!is_prime(width)) --width;
  return width;
}

Variety dense_or_padded(Random& random) {
  return random.chance(0.75) ? Variety::dense : Variety::padded;
}

NORMKIT_SUITE(Rows, each_dtype(each_operator(each_backend(), AxisRule::one)));

TEST_P(Rows, FewShort) {
  for_each_case(70, [](Index i, Random& random) {
    check(draw({random.between(1, 5), i + 1}, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, ManyShort) {
  for_each_case(70, [](Index i, Random& random) {
    const Index rows = random.between(33, 70 + 3000 / (i + 1));
    check(draw({rows, i + 1}, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, Widths128To8192) {
  for_each_case(Index{7} * kWidthsPerPower, [](Index i, Random& random) {
    const Index width = width_near_power(7 + i / kWidthsPerPower, i % kWidthsPerPower, random);
    const Index rows = random.between(1, 3 + 20'000 / width);
    check(draw({rows, width}, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, WidthsOfModels) {
  static const std::vector<Index> widths = {80,   96,   192,  384,  768,  1280,
                                            1536, 3072, 5120, 7168, 12288};
  for_each_case(std::ssize(widths), [](Index i, Random& random) {
    const Dims shape = {2, random.between(1, 2 + 6000 / widths[i]), widths[i]};
    check(draw(shape, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, Widths16384To65536) {
  for_each_case(Index{3} * kWidthsPerPower, [](Index i, Random& random) {
    const Index width = width_near_power(14 + i / kWidthsPerPower, i % kWidthsPerPower, random);
    check(draw({random.between(1, 2), width}, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, LargeWidthsTo524288) {
  for_each_case(3, [](Index i, Random& random) {
    const Index width = width_near_power(17 + i, random.between(0, kWidthsPerPower - 1), random);
    check(draw({3 - i, width}, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, LargeBatches) {
  for_each_case(2, [](Index i, Random& random) {
    const Index width = i == 0 ? random.between(1, 9) : random.between(10, 3000);
    check(draw({400'000 / width, width}, {-1}, dense_or_padded(random), random));
  });
}

TEST_P(Rows, HeadsOfAWiderTensor) {
  static const std::vector<Index> widths = {8, 40, 64, 80, 128, 256};
  for_each_case(std::ssize(widths), [](Index i, Random& random) {
    const Index heads = random.pick({1, 3, 8});
    const Dims shape = {2, random.between(1, 2 + 4000 / (heads * widths[i])), heads, widths[i]};
    Call call = draw(shape, {-1}, Variety::dense, random);
    const Layout sliced = {.strides =
                               row_major({2, shape[1], heads + random.pick({2, 16}), widths[i]})};
    call.inputs.at("x").layout = sliced;
    if (call.outputs.contains("y") && random.chance(0.3)) call.outputs.at("y").layout = sliced;
    check(call);
  });
}

// As a served model has them: parameters of x's type, and no statistics.
NORMKIT_SUITE(LargeServedRows,
              each_dtype(each_of({&kLayerNorm, &kRmsNorm, &kAddLayerNorm, &kAddRmsNorm},
                                 each_backend(DeviceKind::cuda))));

TEST_P(LargeServedRows, HaveTheBitsOfACallWithStatistics) {
  static const std::vector<Index> widths = {8, 264, 520, 1152, 2304, 4104, 8192, 12'288, 16'384};
  for_each_case(2 * std::ssize(widths), [](Index i, Random& random) {
    const Index width = widths[i / 2];
    const Dims shape = {
        i % 2 == 0 ? 5 : 1 + (random.pick({600'000, 2'400'000}) / std::max<Index>(width, 1000)),
        width};
    Call call = draw_in_any_dtype(
        {.shape = shape, .activation = Activation::none, .changes_dtype = false}, random);
    for (const char* name : {"weight", "bias"}) {
      if (call.inputs.contains(name))
        call.set_input(name, random_parameter(call.input("x").dtype, {width}, random));
    }
    for (const char* name : {"mean", "rstd"}) call.outputs.erase(name);
    const Results results = execute(call, device());
    EXPECT_TRUE(is_accurate(call, results, backend())) << to_string(call);
    call.set_output("rstd", statistics_dtype(call.input("x").dtype), {shape[0], 1});
    Results with_statistics = execute(call, device());
    with_statistics.erase("rstd");
    EXPECT_TRUE(has_same_bits(with_statistics, results)) << to_string(call);
  });
}

NORMKIT_SUITE(LargePaddedRows, each_backend());

TEST_P(LargePaddedRows, TwoMillionPairsAtAPitchOfFour) {
  for_each_case(1, [](Index, Random& random) {
    const Layout padded = {.strides = {4, 1}};
    Call call = {.op = &kLayerNorm};
    call.set_input("x", random_normal(DType::float16, {2'000'000, 2}, random), padded);
    call.add_y();
    const Results dense = execute(call, device());
    EXPECT_TRUE(is_accurate(call, dense, backend()));
    call.outputs.at("y").layout = padded;
    EXPECT_TRUE(has_same_bits(execute(call, device()), dense));
  });
}

NORMKIT_SUITE(LargeRows, each_operator(each_backend(), AxisRule::any));

TEST_P(LargeRows, WidthsTo4194304) {
  for_each_case(3, [](Index i, Random& random) {
    const Index width = width_near_power(20 + i, random.between(0, kWidthsPerPower - 1), random);
    check(draw({i == 0 ? 2 : 1, width}, {-1}, Variety::dense, random));
  });
}

TEST_P(LargeRows, ManyLong) {
  for_each_case(1, [](Index, Random& random) {
    check(draw({140, random.between(13'000, 20'000)}, {-1}, Variety::dense, random));
  });
}

// These wait on the chip, spread over many multiprocessors.
NORMKIT_SUITE(LargeAlignedGroups,
              each_dtype(each_operator(each_backend(DeviceKind::cuda), AxisRule::any)));

TEST_P(LargeAlignedGroups, OfAMegabyteOrMore) {
  for_each_case(3, [](Index i, Random& random) {
    const std::array<Variety, 3> varieties = {Variety::dense, Variety::padded, Variety::any};
    check(draw({2, 8 * random.between(46'000, 70'000)}, {-1}, varieties.at(i), random));
  });
}

NORMKIT_SUITE(LargeAlignedChannels, each_dtype(each_of({&kGroupNorm, &kInstanceNorm, &kBatchNorm},
                                                       each_backend(DeviceKind::cuda))));

TEST_P(LargeAlignedChannels, OfAMegabyteOrMore) {
  const std::array<Dims, 3> shapes = {{{2, 2, 368'648}, {1, 100'000, 8}, {40, 2, 9304}}};
  for_each_case(shapes.size(), [&](Index i, Random& random) {
    check(draw_in_any_dtype({.shape = shapes.at(i), .channels_last = false, .groups = 2}, random));
  });
}

/// The operators over channels meet their columns in channel_schedule_test.cpp.
Subjects each_operator_over_an_axis() {
  Subjects subjects = each_operator(each_backend());
  std::erase_if(subjects,
                [](const Subject& one) { return one.op->axis_rule == AxisRule::channels; });
  return subjects;
}

NORMKIT_SUITE(Columns, each_dtype(each_operator_over_an_axis()));

TEST_P(Columns, ShortReducedAxis) {
  static constexpr std::array<Index, 16> kLengths = {1, 2,  3,  4,  5,  6,  7,  8,
                                                     9, 10, 16, 17, 24, 25, 32, 33};
  for_each_case(24, [](Index i, Random& random) {
    const Index kept = random.pick<Index>({2, 3, 5, 16, 49, 64, 257, 1024, random.between(2, 700)});
    const Index length = i < std::ssize(kLengths) ? kLengths.at(i) : random.between(11, 70);
    const Dims shape = {random.between(1, 3), length, kept};
    check(draw(shape, {1}, dense_or_padded(random), random));
  });
}

TEST_P(Columns, LongReducedAxis) {
  for_each_case(8, [](Index, Random& random) {
    const Index kept = random.pick<Index>({2, 3, 5, 8, 31, 64, 96, 130});
    const Dims shape = {random.between(100, 60'000 / kept), kept};
    check(draw(shape, {0}, dense_or_padded(random), random));
  });
}

TEST_P(Columns, LargeNarrowAndLong) {
  for_each_case(1, [](Index, Random& random) {
    const Dims shape = {random.between(100'000, 140'000), random.pick({2, 3, 4, 5})};
    check(draw(shape, {0}, Variety::dense, random));
  });
}

NORMKIT_SUITE(LargeColumns, each_operator_over_an_axis());

TEST_P(LargeColumns, WideAndLong) {
  for_each_case(3, [](Index i, Random& random) {
    const std::array<Dims, 3> shapes = {Dims{100'003, random.pick({16, 17})},
                                        Dims{random.between(900, 1100), random.pick({768, 1001})},
                                        Dims{random.between(2, 7), random.pick({65'536, 70'001})}};
    check(draw(shapes.at(i), {0}, Variety::dense, random));
  });
}

NORMKIT_SUITE(SplitAxes, each_dtype(each_operator(each_backend(), AxisRule::any)));

TEST_P(SplitAxes, BatchAndPlane) {
  for_each_case(10, [](Index, Random& random) {
    const Index plane = random.pick({2, 7, 16, 49, 64, 196, 1024, 3136});
    const Dims shape = {random.between(2, 3 + 2000 / plane), random.between(1, 12), plane};
    check(draw(shape, {0, 2}, dense_or_padded(random), random));
  });
}

TEST_P(SplitAxes, ChannelsLastGroups) {
  for_each_case(10, [](Index, Random& random) {
    const Index groups = random.pick({1, 2, 3, 8, 32});
    const Index channels = random.pick({2, 3, 4, 8, 10, 16, 40});
    const Index pixels = random.between(2, 20'000 / (groups * channels));
    check(draw({random.between(1, 3), pixels, groups, channels}, {1, 3}, dense_or_padded(random),
               random));
  });
}

TEST_P(SplitAxes, LargeGroups) {
  for_each_case(2, [](Index i, Random& random) {
    const Index length = random.pick({4096, 4099});
    check(i == 0 ? draw({24, 3, length}, {0, 2}, Variety::dense, random)
                 : draw({1, 2 * length, 4, 10}, {1, 3}, Variety::dense, random));
  });
}

}  // namespace
}  // namespace normkit::test
