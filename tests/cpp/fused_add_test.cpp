// A fused add is right, and its y has the bits of the plain operator on its sum.
#include "support/fixture.hpp"

namespace normkit::test {
namespace {

Layout layout_of_output(const Call& call, const std::string& name) {
  const Output& output = call.outputs.at(name);
  return output.in_place_of.empty() ? output.layout : call.inputs.at(output.in_place_of).layout;
}

/// The plain operator's call, on the sum where the fused one left it.
Call plain_call(const Call& fused, const Array& sum) {
  Call plain = fused;
  plain.op = fused.op == &kAddLayerNorm ? &kLayerNorm : &kRmsNorm;
  plain.inputs.erase("residual");
  plain.outputs.erase("sum");
  plain.inputs.at("x") = {.values = sum, .layout = layout_of_output(fused, "sum")};
  plain.outputs.at("y").layout = layout_of_output(fused, "y");
  plain.outputs.at("y").in_place_of.clear();
  return plain;
}

void check_against_plain(const Call& fused, const Backend& backend) {
  const Results results = execute(fused, backend.device);
  ASSERT_TRUE(is_accurate(fused, results, backend));
  EXPECT_TRUE(has_same_bits(results, execute(plain_call(fused, results.at("sum")), backend.device)))
      << to_string(fused);
}

NORMKIT_SUITE(FusedAdd, each_dtype(each_of({&kAddLayerNorm, &kAddRmsNorm}, each_backend())));

TEST_P(FusedAdd, RowsOfManyLengths) {
  static const std::vector<Index> widths = {3, 64, 1001, 4096, 40'000};
  for_each_case(3 * std::ssize(widths), [](Index i, Random& random) {
    const Index width = widths[i / 3];
    const Dims shape = {random.between(1, 2 + 20'000 / width), width};
    const Variety variety = i % 3 == 2 ? Variety::padded : Variety::dense;
    check_against_plain(draw(shape, {-1}, variety, random), backend());
  });
}

TEST_P(FusedAdd, LargeRows) {
  for_each_case(1, [](Index, Random& random) {
    check_against_plain(draw({random.between(1, 2), 400'000}, {-1}, Variety::dense, random),
                        backend());
  });
}

TEST_P(FusedAdd, OtherAxes) {
  const std::array<Scenario, 5> scenarios = {
      {{.shape = {3, 24, 301}, .axes = {1}},
       {.shape = {5001, 3}, .axes = {0}},
       {.shape = {6, 3, 784}, .axes = {0, 2}},
       {.shape = {2, 250, 4, 10}, .axes = {1, 3}},
       {.shape = {5, 30, 70}, .axes = {1, 2}, .variety = Variety::padded}}};
  for_each_case(2 * scenarios.size(), [&](Index i, Random& random) {
    check_against_plain(draw_in_any_dtype(scenarios.at(i / 2), random), backend());
  });
}

TEST_P(FusedAdd, AnyLayout) {
  for_each_case(80, [](Index, Random& random) {
    const Dims shape = {random.between(1, 4), random.between(1, 12), random.between(1, 150)};
    const Dims axes = random.pick<Dims>({{2}, {2}, {1}, {0}, {1, 2}, {0, 2}, {0, 1, 2}});
    check_against_plain(draw(shape, axes, Variety::any, random), backend());
  });
}

}  // namespace
}  // namespace normkit::test
