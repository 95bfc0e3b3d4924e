// The shapes at which a back end changes its way of working on (N, C, ...).
#include "support/fixture.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

Variety mostly_dense(Random& random) {
  return random.chance(0.85) ? Variety::dense : Variety::padded;
}

NORMKIT_SUITE(ChannelGroups, each_dtype(each_of({&kGroupNorm}, each_backend())));

TEST_P(ChannelGroups, ChannelsFirst) {
  static const std::vector<Dims> planes = {{1, 1}, {2, 3}, {7, 7}, {8, 8}, {64, 64}};
  for_each_case(4 * std::ssize(planes), [](Index i, Random& random) {
    const Dims& plane = planes[i / 4];
    const bool is_small = element_count(plane) < 100;
    const Index groups = is_small ? random.pick({1, 3, 32}) : random.pick({1, 2});
    const Index channels = is_small ? random.pick({1, 2, 4, 10, 40}) : random.pick({1, 3, 10});
    check(draw_in_any_dtype({.shape = {random.between(1, 2), groups * channels, plane[0], plane[1]},
                             .variety = mostly_dense(random),
                             .channels_last = false,
                             .groups = groups},
                            random));
  });
}

TEST_P(ChannelGroups, ChannelsLast) {
  static const std::vector<Index> widths = {1, 2, 3, 4, 10, 20, 64, 65, 80, 320};
  for_each_case(3 * std::ssize(widths), [](Index i, Random& random) {
    const Index width = widths[i / 3];
    const bool is_long = i % 3 == 2;
    const Index groups =
        is_long && width > 4 ? random.pick({2, 4}) : random.pick({1, 2, 3, 8, width > 20 ? 4 : 32});
    const Index positions =
        is_long ? 200 + 30'000 / (groups * width) : random.pick({1, 2, 6, 49, 64});
    check(
        draw_in_any_dtype({.shape = {is_long ? 1 : random.between(1, 3), groups * width, positions},
                           .variety = mostly_dense(random),
                           .channels_last = true,
                           .groups = groups},
                          random));
  });
}

TEST_P(ChannelGroups, LargeAndFewInABatchOfOne) {
  const std::array<Scenario, 4> scenarios = {{
      {.shape = {1, 4, 256, 256}, .channels_last = false, .groups = 2},
      {.shape = {1, 3, 50'021}, .channels_last = false, .groups = 1},
      {.shape = {1, 4, 256, 256}, .channels_last = true, .groups = 2},
      {.shape = {1, 128, 40, 41}, .channels_last = true, .groups = 32},
  }};
  for_each_case(scenarios.size(), [&](Index i, Random& random) {
    check(draw_in_any_dtype(scenarios.at(i), random));
  });
}

NORMKIT_SUITE(EachChannel, each_dtype(each_of({&kInstanceNorm, &kBatchNorm}, each_backend())));

/// The four cases of a shape: each memory order, with given statistics and with the batch's.
Scenario variant(const Dims& shape, Index i, Random& random) {
  return {.shape = shape,
          .variety = mostly_dense(random),
          .channels_last = i % 2 == 1,
          .given_statistics = i % 4 >= 2};
}

TEST_P(EachChannel, SmallAndOddPlanes) {
  static const std::vector<Dims> shapes = {{37, 70},      {9, 64, 1, 1}, {5, 3, 2, 3},
                                           {6, 67, 7, 7}, {3, 32, 8, 8}, {2, 24, 3, 5, 7},
                                           {3, 5, 1001},  {2, 8, 56, 56}};
  for_each_case(4 * std::ssize(shapes), [](Index i, Random& random) {
    check(draw_in_any_dtype(variant(shapes[i / 4], i, random), random));
  });
}

TEST_P(EachChannel, LargePlanes) {
  for_each_case(4, [](Index i, Random& random) {
    const Dims shape = random.pick<Dims>({{1, 3, 256, 256}, {2, 2, 50'021}, {3, 16, 64, 64}});
    check(draw_in_any_dtype(variant(shape, i, random), random));
  });
}

NORMKIT_SUITE(LargeGivenStatistics,
              each_dtype(each_of({&kBatchNorm}, first_of({DeviceKind::cpu, DeviceKind::cuda}))));

TEST_P(LargeGivenStatistics, PlanesThatEndWithinAPack) {
  static const std::vector<Dims> shapes = {{9, 1000, 3, 3},   {40, 520, 7, 7},  {5, 24, 14, 14},
                                           {24, 264, 14, 14}, {1, 8, 251, 251}, {3, 2100, 6, 6}};
  for_each_case(2 * std::ssize(shapes), [](Index i, Random& random) {
    check(draw_in_any_dtype(
        {.shape = shapes[i / 2],
         .channels_last = i % 2 == 1,
         .given_statistics = true,
         .activation = random.pick({Activation::none, Activation::relu, Activation::silu}),
         .changes_dtype = false},
        random));
  });
}

TEST_P(LargeGivenStatistics, NanLeavesTheOtherChannelsTheirBits) {
  constexpr Index kChannels = 64;
  constexpr Index kPlane = 49;
  for_each_case(2, [](Index i, Random& random) {
    Call call = draw_in_any_dtype({.shape = {8, kChannels, 7, 7},
                                   .channels_last = i == 1,
                                   .given_statistics = true,
                                   .changes_dtype = false},
                                  random);
    const DType type = call.input("x").dtype;
    call.inputs.at("x").values = random_normal(type, call.input("x").shape, random);
    call.set_input("mean", random_normal(type, {kChannels}, random));
    call.set_input("variance", Array(type, {kChannels}, {0.3, 1.7, 2.9}));
    for (const char* name : {"weight", "bias"})
      call.set_input(name, random_normal(type, {kChannels}, random));
    const Results expected = execute(call, device());
    call.inputs.at("variance").values.set(0, kNan);
    const Array y = execute(call, device()).at("y");
    for (Index at = 0; at < element_count(y.shape); ++at) {
      if (at / kPlane % kChannels == 0) {
        ASSERT_TRUE(std::isnan(y[at])) << at;
      } else {
        ASSERT_EQ(y[at], expected.at("y")[at]) << at << " of " << to_string(call);
      }
    }
  });
}

}  // namespace
}  // namespace normkit::test
