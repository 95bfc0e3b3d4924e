// Random shapes, axes, layouts, types, options and values, against the oracles.
#include <algorithm>

#include "support/backward_suite.hpp"
#include "support/fixture.hpp"

namespace normkit::test {
namespace {

NORMKIT_SUITE(Property, each_dtype(each_operator(each_backend())));
NORMKIT_BACKWARD_SUITE(Property, each_of(backward_operators(), each_backend_with_gradients()));

/// Mostly short axes, with one or two long enough to fill vectors.
Dims random_shape(int rank, Index budget, Random& random) {
  Dims shape = random_permutation(rank, random);
  for (const Index axis : random_permutation(rank, random)) {
    const Index wanted = random.pick<Index>({1, 2, 3, random.between(2, 9), random.between(2, 40),
                                             8 * random.between(1, 16), random.between(30, 300)});
    const Index length = std::min(wanted, budget);
    shape[static_cast<int>(axis)] = length;
    budget /= length;
  }
  return shape;
}

/// In any order, some counted from the end.
Dims random_axes(int rank, Random& random) {
  if (random.chance(0.25)) return {-1};
  const Dims order = random_permutation(rank, random);
  Dims axes;
  for (int i = random.chance(0.4) ? 1 : random.small(0, rank); i > 0; --i) {
    axes.push_back(order[i - 1] - (random.chance(0.3) ? rank : 0));
  }
  return axes;
}

int lowest_rank(const Operator& op) {
  return op.axis_rule == AxisRule::one || op.axis_rule == AxisRule::channels ? 2 : 1;
}

void put_at_edges(Call& call, Random& random) {
  const auto edge = [&] { return random.chance(0.7) ? Edge::last_element : Edge::first_element; };
  for (auto& [name, input] : call.inputs) input.layout.edge = edge();
  for (auto& [name, output] : call.outputs) output.layout.edge = edge();
}

TEST_P(Property, AnyLayout) {
  for_each_case(150, [](Index, Random& random) {
    const int rank = random.small(lowest_rank(op()), 5);
    const Dims shape = random_shape(rank, 5000, random);
    check(draw(shape, random_axes(rank, random), Variety::any, random));
  });
}

TEST_P(Property, DenseOrPadded) {
  for_each_case(80, [](Index i, Random& random) {
    const int rank = random.small(2, 4);
    const Dims shape = random_shape(rank, 10'000, random);
    const Variety variety = i % 2 == 0 ? Variety::dense : Variety::padded;
    check(draw(shape, random_axes(rank, random), variety, random));
  });
}

TEST_P(Property, HighRank) {
  for_each_case(8, [](Index i, Random& random) {
    const int rank = i % 2 == 0 ? kMaxRank : random.small(6, kMaxRank);
    Dims shape;
    while (shape.size() < rank) {
      shape.push_back(element_count(shape) > 2000 ? 1 : random.pick({1, 2, 2, 2, 3}));
    }
    check(draw(shape, random_axes(rank, random), Variety::any, random));
  });
}

TEST_P(Property, StaysInsideItsMemory) {
  for_each_case(50, [](Index i, Random& random) {
    const int rank = random.small(2, 3);
    const Dims shape = random_shape(rank, 4000, random);
    const Variety variety = i % 4 == 0 ? Variety::any : Variety::dense;
    Call call = draw(shape, random_axes(rank, random), variety, random);
    put_at_edges(call, random);
    check(call);
  });
}

TEST_P(Property, EmptyTensors) {
  for_each_case(24, [](Index i, Random& random) {
    const int rank = random.small(lowest_rank(op()), 4);
    Dims shape = random_shape(rank, 200, random);
    shape[random.small(0, rank - 1)] = 0;
    const Call call = draw(shape, random_axes(rank, random), Variety::any, random);
    PlacedCall placed(call, device());
    // Array libraries give empty tensors a null address.
    for (auto& [name, view] : placed.views) {
      if (i % 2 == 0 && element_count(view.shape) == 0) view.data = nullptr;
    }
    placed.run();
    EXPECT_TRUE(is_accurate(call, placed.results(), backend()));
  });
}

NORMKIT_SUITE(Scalar, each_operator(each_backend(), AxisRule::any));
NORMKIT_BACKWARD_SUITE(Scalar,
                       each_of({&kLpNormalizeBackward, &kLayerNormBackward, &kNormalizeBackward},
                               each_backend_with_gradients()));

TEST_P(Scalar, IsAGroupOfOne) {
  for_each_case(12, [](Index, Random& random) { check(draw({}, {}, Variety::dense, random)); });
}

}  // namespace
}  // namespace normkit::test
