#include "support/indexing.hpp"

#include <algorithm>

namespace normkit::test {

Index element_count(const Dims& shape) {
  Index count = 1;
  for (const Index length : shape) count *= length;
  return count;
}

Dims row_major(const Dims& shape) {
  Dims strides = shape;
  Index stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

Dims coordinates(const Dims& shape, Index index) {
  Dims result = row_major(shape);
  for (int axis = 0; axis < shape.size(); ++axis) result[axis] = index / result[axis] % shape[axis];
  return result;
}

std::vector<Index> offsets(const Dims& shape, const Dims& strides) {
  std::vector<Index> result(element_count(shape));
  if (result.empty()) return result;
  Index done = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    for (Index i = done; i < done * shape[axis]; ++i) result[i] = result[i - done] + strides[axis];
    done *= shape[axis];
  }
  return result;
}

Groups::Groups(const Dims& shape, const Dims& axes) : shape_(shape) {
  for (const Index axis : axes) mask_ |= 1U << (axis < 0 ? axis + shape.size() : axis);
}

bool Groups::reduces_trailing_axes() const {
  const int kept_rank = kept(shape_).size();
  return mask_ != 0 && (mask_ >> kept_rank) << kept_rank == mask_;
}

Dims Groups::shape_with_reduced_ones() const {
  Dims result;
  for (int axis = 0; axis < shape_.size(); ++axis) {
    result.push_back(is_reduced(axis) ? 1 : shape_[axis]);
  }
  return result;
}

Groups::Offsets Groups::parameter_offsets(const Dims& parameter_shape) const {
  const bool along_reduced_axes = parameter_shape == reduced(shape_);
  const Dims own_strides = row_major(parameter_shape);
  Dims strides = shape_;
  int own = parameter_shape.size() - 1;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    strides[axis] = 0;
    if (own < 0 || (along_reduced_axes && !is_reduced(axis))) continue;
    if (parameter_shape[own] != 1) strides[axis] = own_strides[own];
    --own;
  }
  return offsets_for(strides);
}

Dims Groups::select(const Dims& values, bool reduced) const {
  Dims result;
  for (int axis = 0; axis < values.size(); ++axis) {
    if (is_reduced(axis) == reduced) result.push_back(values[axis]);
  }
  return result;
}

Groups::Offsets Groups::offsets_for(const Dims& strides) const {
  return {.starts = offsets(kept(shape_), kept(strides)),
          .members = offsets(reduced(shape_), reduced(strides))};
}

}  // namespace normkit::test
