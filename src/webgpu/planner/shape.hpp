// A layout in terms of buffers, and the boxes that it is cut into to fit their bindings.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "webgpu/planner/plan.hpp"

namespace normkit::webgpu {

struct Tensor {
  Location location;  ///< Of the element at index 0 on every axis.
  DType dtype;
  Index element_bytes;
  Index further_bytes = 0;  ///< That a kernel reaches beyond what the strides tell.
  Index earlier_bytes = 0;
};

struct Dimension {
  Index size;
  ByRole<Index> stride{};
};

using Dimensions = std::vector<Dimension>;

/// Bytes of a buffer.
struct Extent {
  Index begin;
  Index end;
};

struct Shape {
  ByRole<std::optional<Tensor>> tensors;
  Dimensions kept;  ///< Innermost first.
  Dimensions reduced;
  std::optional<DType> unwritten_y_dtype;  ///< Of a y that is only quantized.

  [[nodiscard]] bool has(Role role) const { return tensors[role].has_value(); }
  [[nodiscard]] const Tensor& tensor(Role role) const;
  [[nodiscard]] Index groups() const;
  [[nodiscard]] Index length() const;
  [[nodiscard]] Extent extent(Role role) const;

  /// Whether a tensor is contiguous along `line`, one of this shape's dimensions, and every line
  /// starts at a multiple of `bytes`. An absent tensor is.
  [[nodiscard]] bool lies_in_units(Role role, const Dimension& line, Index bytes) const;

  /// x's, if there is no y at all.
  [[nodiscard]] DType y_dtype() const {
    if (has(Role::y)) return tensor(Role::y).dtype;
    return unwritten_y_dtype ? *unwritten_y_dtype : tensor(Role::x).dtype;
  }

  /// Whether each two neighbouring groups of 16-bit x and y share their words.
  [[nodiscard]] bool is_paired() const;

  /// Gives `to` the tensor and strides of `from`.
  void copy_role(Role from, Role to);
  void drop(Role role);
  /// Leaves out every other tensor.
  void keep_only(std::initializer_list<Role> roles);
};

Tensor scratch_tensor(Index offset, DType dtype, Index element_bytes);

/// Operand i takes `roles[i]`. Two may have one role if at most one of them is present.
template <int kOperands>
Shape shape_of(const Layout<kOperands>& layout,
               const std::array<Role, std::size_t{kOperands}>& roles, const Target& target) {
  Shape shape;
  for (int i = 0; i < layout.kept_rank + layout.reduced_rank; ++i) {
    Dimension dimension = {layout.axes[i].size};
    for (int operand = 0; operand < kOperands; ++operand)
      dimension.stride[roles[operand]] += layout.axes[i].stride[operand];
    (i < layout.kept_rank ? shape.kept : shape.reduced).push_back(dimension);
  }
  for (int operand = 0; operand < kOperands; ++operand) {
    if (!layout.has(operand)) continue;
    const auto [data, given] = layout.operands[operand];
    // Only a plan's temporaries can be float64, and nothing but these kernels sees them.
    const DType dtype = given == DType::float64 ? DType::float32 : given;
    shape.tensors[roles[operand]] = {target.locate(data), dtype,
                                     static_cast<Index>(size_of(dtype))};
  }
  return shape;
}

/// The largest size of a box along each dimension, the kept ones first.
using BoxSizes = std::vector<Index>;

/// Sizes with which each tensor fits a binding, and a box fits a dispatch and 32-bit counts.
BoxSizes fitting_sizes(const Shape& shape, const Capabilities& capabilities);

/// The same for a kernel that needs a group at once, which is refused if it doesn't fit.
BoxSizes fitting_sizes_of_whole_groups(const Shape& shape, const Capabilities& capabilities);

/// Sizes for boxes of whole groups: at most so many, but at least one.
BoxSizes slab_sizes(const Shape& shape, Index groups);

struct Box {
  Shape shape;
  std::vector<Index> start;  ///< Along each dimension.
};

/// The reduced dimensions vary fastest.
std::vector<Box> cut_into_boxes(const Shape& shape, const BoxSizes& sizes);

/// A smaller size, which keeps boxes aligned, and whole pieces of a long row together.
Index halve(Index size);

}  // namespace normkit::webgpu
