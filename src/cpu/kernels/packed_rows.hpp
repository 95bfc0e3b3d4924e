// Rows of up to four elements that follow one another are summed as one vector for each
// element. The arithmetic is that of other rows, so a row's bits don't depend on its batch.
#pragma once

#include "cpu/kernels/batch.hpp"

NORMKIT_SIMD_BEGIN

template <class T, int kLength>
class PackedRows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;

 public:
  /// Sums the rows that fill whole vectors, while fetching `wanted`, and returns their number.
  template <Statistic kStatistic, bool kHasFrame>
  static NORMKIT_INLINE Index sum(const Tile& tile, Batch<C>& batch, const void* wanted) {
    const T* const x = tile.operands[kX].at<T>(batch.first, 0);
    Index lane = 0;
    for (const Index count = batch.count; lane + kStep <= count; lane += kStep) {
      prefetch_rows(wanted, lane);
      const PackedRows rows(x + (lane * kLength));
      const auto add = [&](LaneSums<kStatistic, C>& sums, int i) NORMKIT_INLINE_LAMBDA {
        if (i >= kLength) return;
        LaneSums<kStatistic, C> own;
        own.add(in_frame<kHasFrame>(widen_lanes<T>(rows.elements_[i]), load(&batch.scale[lane]),
                                    load(&batch.pivot[lane])));
        sums.add(own);
      };
      LaneSums<kStatistic, C> low;
      LaneSums<kStatistic, C> high;
      add(low, 0);
      add(low, 1);
      add(high, 2);
      add(high, 3);
      low.add(high);
      if constexpr (kStatistic == Statistic::moments) store(low.sum, &batch.sum[lane]);
      store(low.sum_of_squares, &batch.sum_of_squares[lane]);
    }
    return lane;
  }

 private:
  NORMKIT_INLINE explicit PackedRows(const T* rows) {
    const StoredTag<T> d;
    auto& v = elements_;
    if constexpr (kLength == 1) v[0] = hn::LoadU(d, stored(rows));
    if constexpr (kLength == 2) hn::LoadInterleaved2(d, stored(rows), v[0], v[1]);
    if constexpr (kLength == 3) hn::LoadInterleaved3(d, stored(rows), v[0], v[1], v[2]);
    if constexpr (kLength == 4) hn::LoadInterleaved4(d, stored(rows), v[0], v[1], v[2], v[3]);
  }

  static NORMKIT_INLINE void prefetch_rows(const void* rows, Index first) {
    constexpr Index kRowBytes = kLength * sizeof(T);
#pragma GCC unroll 4
    for (Index byte = 0; byte < kStep * kRowBytes; byte += kCacheLine)
      prefetch(rows, (first * kRowBytes) + byte);
  }

  hn::Vec<StoredTag<T>> elements_[kLength];  // NOLINT(*-avoid-c-arrays)
};

/// If x lies as such rows, returns `function(length)` with a compile-time length; else 0.
template <class C, class Function>
NORMKIT_INLINE Index with_packed_length(const Tile& tile, const Function& function) {
  if (tile.length > std::min<Index>(4, kLanes<C>) || tile.operands[kX].group_stride != tile.length)
    return 0;
  if (tile.length == 1) return function(std::integral_constant<int, 1>());
  if constexpr (kLanes<C> > 1) {
    if (tile.length == 2) return function(std::integral_constant<int, 2>());
    if (tile.length == 3) return function(std::integral_constant<int, 3>());
    return function(std::integral_constant<int, 4>());
  }
  return 0;
}

NORMKIT_SIMD_END
