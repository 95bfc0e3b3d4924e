// What is done to the input before its statistic is taken.
#pragma once

#include "cpu/kernels/write_line.hpp"

NORMKIT_SIMD_BEGIN

/// The sum may be either term.
template <class T>
HWY_NOINLINE void add_line(const T* a, const T* b, T* sum, Index n) {
  constexpr Index kAhead = 2048;
  with_line_kind<Compute<T>>(n, kMaxShortLine<T>, [&](auto kind) NORMKIT_INLINE_LAMBDA {
    write_line<kind(), Habits{.takes_halves = kHasHalves<T>}>(
        sum, n, {a, kAhead, kAhead, false}, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
          prefetch(b + i, kAhead);
          return hn::Add(load(a + i, extent), load(b + i, extent));
        });
  });
}

/// Writes x for a batch of rows, if it is a sum. That leaves it in L1, for the passes that follow.
template <class T>
NORMKIT_INLINE void run_prologue(const Tile& tile, Index first, Index count) {
  const auto& operands = tile.operands;
  if (operands[kResidual].data == nullptr) return;
  const auto lies_end_to_end = [&](int operand) {
    return operands[operand].group_stride == tile.length;
  };
  const Index together =
      lies_end_to_end(kX) && lies_end_to_end(kAddend) && lies_end_to_end(kResidual) ? count : 1;
  for (Index row = first; row < first + count; row += together) {
    add_line(operands[kAddend].at<T>(row, 0), operands[kResidual].at<T>(row, 0),
             operands[kX].at<T>(row, 0), together * tile.length);
  }
}

NORMKIT_SIMD_END
