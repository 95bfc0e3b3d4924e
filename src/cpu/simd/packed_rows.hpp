// Rows of up to four elements that follow one another are taken apart into one vector for each
// element. The arithmetic is that of other rows, so a row's bits don't depend on its batch.
#pragma once

#include "cpu/simd/apply.hpp"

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
      if constexpr (kStatistic == Statistic::moments) store(low.first, &batch.offset[lane]);
      store(low.second, &batch.spread[lane]);
    }
    return lane;
  }

  /// Transforms the same rows. Weight and bias must be the same for all of them.
  template <Affine kAffine, bool kHasFrame>
  static NORMKIT_INLINE Index apply(const Tile& tile, const Batch<C>& batch) {
    const T* const x = tile.operands[kX].at<T>(batch.first, 0);
    T* const y = tile.operands[kY].at<T>(batch.first, 0);
    const Tile* const given = if_given(tile);
    V weight[kLength];  // NOLINT(*-avoid-c-arrays): std::array would drop the alignment.
    V bias[kLength];    // NOLINT(*-avoid-c-arrays)
    for (int i = 0; i < kLength; ++i) {
      weight[i] = Parameter<T, Affine::any>(tile.operands[kWeight], {0, i, 0}, 0, 1).at(0, Whole());
      bias[i] = Parameter<T, Affine::any>(tile.operands[kBias], {0, i, 0}, 0, -0.0F).at(0, Whole());
    }
    Index lane = 0;
    for (const Index count = batch.count; lane + kStep <= count; lane += kStep) {
      prefetch_rows(x, count + lane);
      PackedRows rows(x + (lane * kLength));
      const Transform<V> transform = batch.transforms_from(lane);
#pragma GCC unroll 4
      for (int i = 0; i < kLength; ++i) {
        rows.elements_[i] = narrow_lanes<T>(transform_lanes<kAffine, kHasFrame>(
            widen_lanes<T>(rows.elements_[i]), transform, weight[i], bias[i], tile.extras,
            {given, batch.first + lane, 1}));
      }
      rows.store_to(y + (lane * kLength));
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

  NORMKIT_INLINE void store_to(T* rows) const {
    const StoredTag<T> d;
    const auto& v = elements_;
    if constexpr (kLength == 1) hn::StoreU(v[0], d, stored(rows));
    if constexpr (kLength == 2) hn::StoreInterleaved2(v[0], v[1], d, stored(rows));
    if constexpr (kLength == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, stored(rows));
    if constexpr (kLength == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, stored(rows));
  }

  static NORMKIT_INLINE void prefetch_rows(const void* rows, Index first) {
    constexpr Index kRowBytes = kLength * sizeof(T);
#pragma GCC unroll 4
    for (Index byte = 0; byte < kStep * kRowBytes; byte += kCacheLine)
      prefetch(rows, (first * kRowBytes) + byte);
  }

  hn::Vec<StoredTag<T>> elements_[kLength];  // NOLINT(*-avoid-c-arrays)
};

/// If `operand` lies as such rows, returns `function(length)` with a compile-time length; else 0.
template <class C, class Function>
NORMKIT_INLINE Index with_packed_length(const Tile& tile, int operand, const Function& function) {
  if (tile.length > std::min<Index>(4, kLanes<C>) ||
      tile.operands[operand].group_stride != tile.length)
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
