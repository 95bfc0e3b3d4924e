// What `normalize`, `moments` and `merge_moments` promise beyond what random cases are sure to
// meet.
#include <cmath>

#include "support/fixture.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

NORMKIT_SUITE(Statistics, each_dtype(each_backend()));

Subjects with_float64(Subjects subjects) {
  std::erase_if(subjects, [](const Subject& one) { return !one.backend->has(DType::float64); });
  return subjects;
}

NORMKIT_SUITE(WideStatistics, each_dtype(with_float64(each_backend())));

/// Rows that all have the same given statistics.
Call normalize_call(Array x, DType statistics, double mean, double variance, double eps) {
  Call call = {.op = &kNormalize, .options = {.numbers = {{"eps", eps}}}};
  const Dims shape = {x.shape[0], 1};
  call.set_input("x", std::move(x));
  call.set_input("mean", Array(statistics, shape, {mean}));
  call.set_input("variance", Array(statistics, shape, {variance}));
  call.add_y();
  return call;
}

/// Rows whose mean is as large, beside their spread, as the type can tell apart.
Array far_from_zero(DType dtype, const Dims& shape, Random& random) {
  Array x(dtype, shape);
  const double centre = 0.6 * power_of_two(format_of(dtype).digits);
  for (Index i = 0; i < x.size(); ++i) x.set(i, centre + 2 * random.normal());
  return x;
}

constexpr std::array<Index, 4> kWidths = {3, 64, 771, 5000};

TEST_P(WideStatistics, NormalizeKeepsAllOfAFloat64Mean) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const Array x = far_from_zero(dtype(random), {3, kWidths.at(i)}, random);
    check(normalize_call(x, DType::float64, x[0] + 1.0 / 3, 0.01, 1e-5));
  });
}

TEST_P(Statistics, NormalizeTakesZeroOverZeroAsZero) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    Call call = normalize_call(Array(type, {3, kWidths.at(i)}, {7}), type, 7, 0, 0);
    call.set_input("bias", random_normal(type, {kWidths.at(i)}, random));
    check(call);
  });
}

TEST_P(Statistics, SmallWeightBringsBackAnOverflow) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    const DType wide = arithmetic_dtype(type);
    const double large = format_of(type).largest() / 4;
    const double variance = format_of(wide).smallest_normal();
    const Array x(type, {3, kWidths.at(i)}, {large, -large / 3, 1, 0});
    Call call = normalize_call(x, wide, 0, variance, 0);
    call.set_input("weight", Array(wide, {kWidths.at(i)}, {std::sqrt(variance), 0, variance}));
    check(call);
  });
}

TEST_P(Statistics, LargeWeightBringsBackAnUnderflow) {
  // Each kernel's kind of layout, with one weight for each index of axis 1.
  const std::array<Dims, 9> layouts = {{{40, 2},
                                        {40, 6},
                                        {3, 64},
                                        {3, 771},
                                        {300, 4096},
                                        {1, 400'000},
                                        {2, 4, 64},
                                        {2, 48, 36},
                                        {1, 9000, 8}}};
  for_each_case(layouts.size(), [&](Index i, Random& random) {
    const DType type = dtype(random);
    const DType wide = arithmetic_dtype(type);
    const Format& format = format_of(type);
    const Dims& shape = layouts.at(i);
    // An odd period puts every kind of value into every group.
    const double tiny = format.smallest_normal();
    const Array x(type, shape, {format.largest() / 8, 1.3 * tiny, 0, -0.37, 77 * tiny});
    Call call = {.op = &kRmsNorm, .options = {.axes = {1}}};
    call.set_input("x", x);
    call.set_input("weight", Array(wide, {shape[1]}, {format_of(wide).largest() / 64, -1e20}));
    call.add_y();
    if (i % 2 == 1) call.outputs.at("y").in_place_of = "x";
    check(call);
    if (backend().has(DType::float64)) {
      call.options.numbers["eps"] = type == DType::float16 ? 1e75 : 1e155;
      check(call);
    }
  });
}

TEST_P(Statistics, OneUnderflowIsFoundAnywhereAmongOrdinaryRows) {
  for_each_case(24, [](Index i, Random& random) {
    const DType type = dtype(random);
    const Dims shape = {3, random.pick<Index>({32, 64, 100, 771})};
    Array x(type, shape, {3e4, 0, -2e4});
    const Index column = i % 3 == 0 ? shape[1] - 1 : random.between(0, shape[1] - 1);
    x.set((random.between(0, 2) * shape[1]) + column, -1.3 * format_of(type).smallest_normal());
    Call call = {.op = &kRmsNorm, .options = {.axes = {1}}};
    call.set_input("x", x);
    call.set_input("weight", Array(type, {shape[1]}, {6e4}));
    call.add_y();
    check(call);
  });
}

TEST_P(Statistics, AnInfinityIsNotTakenForAnUnderflow) {
  Random random(1);
  const DType type = dtype(random);
  Call call = {.op = &kRmsNorm, .options = {.axes = {1}}};
  call.set_input("x", Array(type, {1, 3}, {kInfinity, 1, 2}));
  call.set_input("weight", Array(type, {3}, {8}));
  call.add_y();
  const double y = execute(call, device()).at("y")[1];
  EXPECT_TRUE(y == 0 || std::isnan(y)) << y;
}

TEST_P(Statistics, InfiniteVarianceIsNanInNormalizeAndZeroInBatchNorm) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    const Index width = kWidths.at(i);
    Call call = normalize_call(random_normal(type, {3, width}, random), type, 0.5, kInfinity, 1e-5);
    call.set_output("rstd", statistics_dtype(type), {3});
    EXPECT_TRUE(std::isnan(execute(call, device()).at("y")[width]));
    check(call);

    Call batch = {.op = &kBatchNorm};
    batch.set_input("x", random_normal(type, {2, 3, width}, random));
    batch.set_input("mean", Array(type, {3}, {0.5}));
    batch.set_input("variance", Array(type, {3}, {kInfinity}));
    batch.add_y();
    EXPECT_EQ(execute(batch, device()).at("y")[width], 0);
    check(batch);
  });
}

TEST_P(Statistics, GivenMeanAtTheOtherEndOfTheRange) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    const double largest = format_of(type).largest();
    const Array x(type, {3, kWidths.at(i)}, {largest, largest / 3, 1});
    check(normalize_call(x, type, -largest, largest, 1e-5));
  });
}

TEST_P(WideStatistics, OverflowBroughtBackKeepsAFloat64Mean) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    const double top = power_of_two(format_of(type).max_exponent);
    const Array x(type, {3, kWidths.at(i)}, {top});
    Call call = normalize_call(x, DType::float64, top * (1 - 0x1p-8 - 0x1p-26), 0x1p-20, 0);
    call.set_input("weight", Array(type, {kWidths.at(i)}, {0.125}));
    check(call);
  });
}

TEST_P(Statistics, ZeroWeightHidesAnyFiniteRstd) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    Call call = normalize_call(random_normal(type, {3, kWidths.at(i)}, random), type, 0, 0, 1e-300);
    call.set_input("weight", Array(type, {kWidths.at(i)}));
    call.set_input("bias", random_normal(type, {kWidths.at(i)}, random));
    check(call);
  });
}

TEST_P(Statistics, MeansAtBothEndsOfTheRange) {
  for_each_case(4 * kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    const double largest = format_of(type).largest();
    const std::vector<double> values =
        i % 2 == 0 ? std::vector{largest, -largest} : std::vector{0.0, format_of(type).ulp(0)};
    Call call = {.op = i % 4 < 2 ? &kLayerNorm : &kMoments};
    call.set_input("x", Array(type, {3, kWidths.at(i / 4) - 1}, values));
    call.set_output("mean", DType::float64, {3});
    if (call.op == &kLayerNorm) call.add_y();
    if (call.op == &kMoments) call.set_output("variance", DType::float64, {3});
    check(call);
  });
}

TEST_P(Statistics, MergesTheLargestVariance) {
  for_each_case(1, [](Index, Random& random) {
    const DType type = dtype(random);
    Call call = {.op = &kMergeMoments};
    Array counts(DType::int32, {2, 200});
    for (Index i = 0; i < counts.size(); ++i) counts.set(i, static_cast<double>(i));
    call.set_input("counts", counts);
    call.set_input("means", Array(type, counts.shape));
    call.set_input("variances", Array(type, counts.shape, {format_of(type).largest()}));
    for (const char* name : {"mean", "variance"})
      call.set_output(name, statistics_dtype(type), {200});
    check(call);
  });
}

TEST_P(WideStatistics, Float64MomentsHoldTheCentreOfSplitRows) {
  for_each_case(kWidths.size(), [](Index i, Random& random) {
    const DType type = dtype(random);
    // Float64 statistics have no digits to spare for the centre of a float64 row.
    const Dims shape = {4, 2, kWidths.at(i)};
    const Array x = type == DType::float64 ? random_normal(type, shape, random)
                                           : far_from_zero(type, shape, random);

    Call parts = {.op = &kMoments};
    parts.set_input("x", x);
    Call merge = {.op = &kMergeMoments};
    for (const char* name : {"mean", "variance"}) {
      parts.set_output(name, DType::float64, {4, 2});
      merge.set_output(name, DType::float64, {2});
    }
    const Results of_parts = execute(parts, device());
    merge.set_input("means", of_parts.at("mean"));
    merge.set_input("variances", of_parts.at("variance"));
    merge.set_input("counts", Array(DType::int64, {4}, {static_cast<double>(shape[2])}));
    const Results of_whole = execute(merge, device());

    Call whole = {.op = &kLayerNorm, .options = {.axes = {0, 2}}};
    whole.set_input("x", x);
    whole.add_y();
    Call apply = whole;
    apply.op = &kNormalize;
    for (const auto& [name, values] : of_whole) apply.set_input(name, values);
    EXPECT_TRUE(is_accurate(whole, execute(apply, device()), backend()));
  });
}

TEST_P(Statistics, MergesManyPartsWithCountsOnTheHost) {
  for_each_case(4, [](Index i, Random& random) {
    const Index parts = std::array<Index, 4>{2, 65, 1025, 20'000}.at(i);
    Call call = random_call(kMergeMoments, {.shape = {parts, 3}, .dtype = dtype(random)}, random);
    call.set_input("means", far_from_zero(dtype(random), {parts, 3}, random));
    call.set_input("variances", Array(dtype(random), {parts, 3}, {1, 0.5, 0, 3}));
    call.set_input("counts", Array(DType::int64, {parts}, {0x1p52 + 1, 1, 0, 3e12, 77}));
    call.inputs.at("counts").on_host = true;
    check(call);
  });
}

}  // namespace
}  // namespace normkit::test
