// The general strided path: a tile of any layout is copied to or from a dense buffer.
#pragma once

#include "core/problem.hpp"
#include "cpu/kernels.hpp"

namespace normkit::cpu {

/// A range of groups, and a range of the elements of each.
struct Region {
  Index first_group;
  Index groups;
  Index first_element;
  Index length;
};

/// Copies a region of `operand` into `buffer`.
void gather(const Problem& problem, int operand, const Region& region, const TileOperand& buffer);

/// Copies it back.
void scatter(const Problem& problem, int operand, const Region& region, const TileOperand& buffer);

}  // namespace normkit::cpu
