#pragma once

#include <string>

#include "support/indexing.hpp"
#include "support/random.hpp"

namespace normkit::test {

/// The end of a tensor, if any, at which its memory stops too, in place of guard bytes. On the CPU
/// a protected page lies beyond; on a GPU a memory checker sees any access there.
enum class Edge { none, first_element, last_element };

struct Layout {
  Dims strides;
  /// How many elements the lowest address lies past an aligned one.
  Index misalignment = 0;
  Edge edge = Edge::none;
};

/// How far from a plain dense tensor a random one may stray. All vary the alignment.
enum class Variety { dense, padded, any };

enum class Access { read, write };

inline Layout dense_layout(const Dims& shape) { return {.strides = row_major(shape)}; }

/// Dense, with the axes in `order` from the slowest to the fastest.
Layout permuted_layout(const Dims& shape, const Dims& order);

/// The order of (N, ..., C), for `permuted_layout`.
Dims channels_last_order(int rank);

/// Only a layout for reading may repeat elements.
Layout random_layout(const Dims& shape, Variety variety, Access access, Random& random);

Dims random_permutation(int size, Random& random);

std::string to_string(const Layout& layout);

}  // namespace normkit::test
