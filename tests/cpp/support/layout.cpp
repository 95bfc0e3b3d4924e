#include "support/layout.hpp"

#include <algorithm>
#include <utility>

namespace normkit::test {
namespace {

Dims identity(int size) {
  Dims order;
  for (int axis = 0; axis < size; ++axis) order.push_back(axis);
  return order;
}

/// The strides of a slice of a larger tensor. Padding is bounded so that high ranks stay small.
Dims sliced_strides(const Dims& shape, const Dims& order, bool stepped, Random& random) {
  Dims strides = shape;
  const Index limit = 8 * element_count(shape) + 4096;
  Index remaining = std::max<Index>(element_count(shape), 1);
  Index stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    const bool has_room = stride * remaining < limit;
    const Index length = std::max<Index>(shape[axis], 1);
    if (has_room && stepped && random.chance(0.4)) stride *= random.between(2, 3);
    strides[axis] = stride;
    stride *= length;
    if (has_room && (i == shape.size() - 1 || random.chance(0.3))) {
      stride += random.chance(0.5) ? random.between(1, 9) : 16 - stride % 16;
    }
    remaining = std::max<Index>(remaining / length, 1);
  }
  return strides;
}

Dims any_strides(const Dims& shape, Access access, Random& random) {
  const int rank = shape.size();
  const Dims order = random.chance(0.4) ? random_permutation(rank, random) : identity(rank);
  Dims strides = random.chance(0.5) ? permuted_layout(shape, order).strides
                                    : sliced_strides(shape, order, random.chance(0.4), random);
  const bool reverses = random.chance(0.25);
  const bool repeats = access == Access::read && random.chance(0.15);
  for (int axis = 0; axis < rank; ++axis) {
    if (reverses && random.chance(0.5)) strides[axis] *= -1;
    if (repeats && random.chance(0.4)) strides[axis] = 0;
    // Array libraries leave anything in the stride of an axis of length 1.
    if (shape[axis] == 1 && random.chance(0.3)) strides[axis] = random.between(-2, 1000);
  }
  return strides;
}

}  // namespace

Layout permuted_layout(const Dims& shape, const Dims& order) {
  Dims permuted;
  for (const Index axis : order) permuted.push_back(shape[static_cast<int>(axis)]);
  const Dims permuted_strides = row_major(permuted);
  Layout layout = {.strides = shape};
  for (int i = 0; i < shape.size(); ++i) {
    layout.strides[static_cast<int>(order[i])] = permuted_strides[i];
  }
  return layout;
}

Dims channels_last_order(int rank) {
  Dims order = {0};
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

Layout random_layout(const Dims& shape, Variety variety, Access access, Random& random) {
  Layout layout = dense_layout(shape);
  if (variety == Variety::padded) {
    layout.strides = sliced_strides(shape, identity(shape.size()), false, random);
  } else if (variety == Variety::any) {
    layout.strides = any_strides(shape, access, random);
  }
  if (random.chance(0.25)) layout.misalignment = random.between(1, 33);
  return layout;
}

Dims random_permutation(int size, Random& random) {
  Dims order = identity(size);
  for (int i = size - 1; i > 0; --i) std::swap(order[i], order[random.small(0, i)]);
  return order;
}

std::string to_string(const Layout& layout) {
  std::string text = "strides " + normkit::to_string(layout.strides);
  if (layout.edge != Edge::none) {
    return text + (layout.edge == Edge::first_element ? ", first" : ", last") + " in its memory";
  }
  if (layout.misalignment != 0) text += ", misaligned by " + std::to_string(layout.misalignment);
  return text;
}

}  // namespace normkit::test
