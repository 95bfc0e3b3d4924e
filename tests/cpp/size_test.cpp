// Tensors at sizes where sums stall and stores bypass the cache.
#include <cmath>

#include "support/fixture.hpp"
#include "support/plain_call.hpp"
#include "support/repeated_tensor.hpp"

namespace normkit::test {
namespace {

NORMKIT_SUITE(LargeTensors, each_backend());

TEST_P(LargeTensors, RowOf2To25EqualValues) {
  constexpr Index kBlock = Index{1} << 12;
  constexpr Index kTimes = Index{1} << 13;
  for (const DType type : kFloatTypes) {
    if (!backend().has(type)) continue;
    SCOPED_TRACE(normkit::to_string(type));
    const Array block(type, {kBlock}, {0.7});
    const RepeatedTensor x(block, kTimes, device());
    const RepeatedTensor y(block, kTimes, device());
    const Allowance allowance(backend(), type, type);
    const auto expect_everywhere = [&](Real value, Real scale) {
      for (const Index number : {Index{0}, kTimes / 2, kTimes - 1}) {
        const Array found = y.block(number);
        for (Index i = 0; i < kBlock; ++i) {
          ASSERT_LE(allowance.share_used(found[i], {value, scale}), 1)
              << found[i] << " for " << value;
        }
      }
    };
    layer_norm(x.view, y.view, {.eps = 0});
    expect_everywhere(0, 1);
    lp_normalize(x.view, y.view, {.p = 1});
    expect_everywhere(0x1p-25, 0x1p-25);
    lp_normalize(x.view, y.view);
    expect_everywhere(sqrt(Real{0x1p-25}), sqrt(Real{0x1p-25}));
  }
}

TEST_P(LargeTensors, OutputsPast64Megabytes) {
  const std::array<std::pair<const Operator*, Scenario>, 6> cases = {{
      {&kLayerNorm, {.shape = {8, 4096}, .dtype = DType::bfloat16}},
      {&kLayerNorm, {.shape = {7, 1001}}},
      {&kLpNormalize, {.shape = {33, 100}, .dtype = DType::float16}},
      {&kLpNormalize, {.shape = {1, 24, 1027}, .axes = {1}, .dtype = DType::float64}},
      {&kLrn, {.shape = {1, 16, 729}, .axes = {1}}},
      {&kLrn, {.shape = {50, 96}, .axes = {1}, .dtype = DType::float16}},
  }};
  for_each_case(cases.size(), [&](Index i, Random& random) {
    auto [op, scenario] = cases.at(i);
    scenario.dtype = backend().nearest(scenario.dtype);
    const Call call = plain_call(*op, scenario, random);
    check_repeated(call, 70'000'000 / std::ssize(call.input("x").bytes), 1, backend());
  });
}

}  // namespace
}  // namespace normkit::test
