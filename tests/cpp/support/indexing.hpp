// Shape arithmetic. It repeats some of the library's on purpose, so as not to share its mistakes.
#pragma once

#include <cstdint>
#include <vector>

#include "normkit/tensor.hpp"

namespace normkit::test {

using Index = std::int64_t;

Index element_count(const Dims& shape);
Dims row_major(const Dims& shape);
Dims coordinates(const Dims& shape, Index index);

/// The offset of each element, in row-major order.
std::vector<Index> offsets(const Dims& shape, const Dims& strides);

/// A shape divided into reduced and kept axes: each choice on the kept ones is a group.
class Groups {
 public:
  Groups(const Dims& shape, const Dims& axes);

  [[nodiscard]] bool is_reduced(int axis) const { return ((mask_ >> axis) & 1U) != 0; }
  [[nodiscard]] bool reduces_trailing_axes() const;
  /// Those of a shape's or strides' entries that belong to the reduced, or the kept, axes.
  [[nodiscard]] Dims reduced(const Dims& values) const { return select(values, true); }
  [[nodiscard]] Dims kept(const Dims& values) const { return select(values, false); }
  [[nodiscard]] Dims shape_with_reduced_ones() const;

  /// Member m of group g lies at `starts[g] + members[m]`.
  struct Offsets {
    std::vector<Index> starts;
    std::vector<Index> members;
  };
  /// In a dense row-major tensor of the whole shape.
  [[nodiscard]] Offsets dense_offsets() const { return offsets_for(row_major(shape_)); }
  /// In a dense weight or bias, by the contract's broadcasting rule.
  [[nodiscard]] Offsets parameter_offsets(const Dims& parameter_shape) const;

 private:
  [[nodiscard]] Dims select(const Dims& values, bool reduced) const;
  [[nodiscard]] Offsets offsets_for(const Dims& strides) const;

  Dims shape_;
  unsigned mask_ = 0;
};

}  // namespace normkit::test
