// Sets of axes, as bit masks.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/fail.hpp"
#include "normkit/tensor.hpp"

namespace normkit {

inline std::uint32_t axis_mask(std::string_view operation, const Dims& shape, const Dims& axes) {
  const int rank = shape.size();
  std::uint32_t mask = 0;
  for (const std::int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      fail(ErrorCode::invalid_value, operation, "axis is ", axis, ", but x ", shape,
           rank == 0 ? " has no axes" : join(" has only the axes ", -rank, " to ", rank - 1));
    }
    const std::int64_t from_start = axis < 0 ? axis + rank : axis;
    if (((mask >> from_start) & 1U) != 0) {
      fail(ErrorCode::invalid_value, operation, "axis ", axes, " repeats axis ", from_start,
           " of x ", shape, ", but each axis may appear only once");
    }
    mask |= 1U << from_start;
  }
  return mask;
}

/// `shape` without the axes in `mask`, or with length 1 there.
inline Dims shape_after_reducing(const Dims& shape, std::uint32_t mask, bool keep_axes) {
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (((mask >> axis) & 1U) == 0) {
      result.push_back(shape[axis]);
    } else if (keep_axes) {
      result.push_back(1);
    }
  }
  return result;
}

}  // namespace normkit
