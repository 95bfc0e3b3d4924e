// LRN's windows and powers, each in turn, in channels-first and channels-last layouts.
#include "support/fixture.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

NORMKIT_SUITE(Lrn, each_dtype(each_backend()));

/// An image batch with options that make every neighbour count.
Call image_call(const Dims& shape, DType dtype, bool channels_last, Index size, Random& random) {
  Call call = {.op = &kLrn,
               .options = {.axes = {1}, .numbers = {{"size", size}, {"alpha", 1}, {"bias", 0.5}}}};
  const Layout layout = permuted_layout(shape, channels_last ? Dims{0, 2, 1} : Dims{0, 1, 2});
  call.set_input("x", random_groups(dtype, shape, {1}, random), layout);
  call.add_y();
  call.outputs.at("y").layout = layout;
  if (random.chance(0.3)) call.outputs.at("y").in_place_of = "x";
  return call;
}

TEST_P(Lrn, EverySizeOnEitherSide) {
  for_each_case(Index{12} * 4, [](Index i, Random& random) {
    const Dims shape = {2, random.pick({3, 16, 37}), random.pick({5, 32, 67})};
    Call call = image_call(shape, dtype(random), i % 2 == 0, i / 4 + 1, random);
    call.options.numbers["even_window"] = i % 4 < 2 ? 0 : 1;
    check(call);
  });
}

TEST_P(Lrn, WideWindows) {
  constexpr std::array<Index, 7> kSizes = {17, 32, 65, 256, 701, 5000, Index{1} << 40};
  for_each_case(2 * kSizes.size(), [&](Index i, Random& random) {
    const Dims shape = {1, random.between(100, 400), random.pick({2, 17})};
    Call call = image_call(shape, dtype(random), i % 2 == 0, kSizes.at(i / 2), random);
    call.options.numbers["even_window"] = random.pick({0, 1});
    check(call);
  });
}

TEST_P(Lrn, EveryKindOfPower) {
  constexpr std::array kBetas = {0.0, 0.5, 0.75, 1.0, 0.3, 0.999, 1.7, -0.5, -1.3, 12.0, 300.0};
  for_each_case(4 * kBetas.size(), [&](Index i, Random& random) {
    Call call = image_call({1, 19, 40}, dtype(random), i % 2 == 0, 5, random);
    call.options.numbers["beta"] = kBetas.at(i / 4);
    if (i % 4 >= 2) call.options.numbers[random.pick({"bias", "bias", "alpha"})] = 0;
    check(call);
  });
}

TEST_P(Lrn, InPlaceWithManyChannels) {
  for_each_case(4, [](Index i, Random& random) {
    const Dims shape = i < 2 ? Dims{1, 2051, 33} : Dims{1, 40'000, 2};
    Call call = image_call(shape, dtype(random), i % 2 == 0, random.between(2, 9), random);
    call.outputs.at("y").in_place_of = "x";
    check(call);
  });
}

}  // namespace
}  // namespace normkit::test
