// Rows that follow one another and fit half a vector are summed two to a vector. The tree of
// `sum_each_vector` loses only a level that adds zeros, so a row's bits don't depend on its batch.
#pragma once

#include "cpu/kernels/row_sums.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
class PairedRows {
  using C = Compute<T>;
  using V = Vector<C>;
  using Integers = hn::RebindToSigned<Tag<C>>;
  static constexpr Index kStep = kLanes<C>;
  static constexpr Index kHalf = kStep / 2;

 public:
  /// In narrower vectors, `PackedRows` takes every such row.
  static constexpr bool kExist = kHalf > 4;

  static NORMKIT_INLINE bool suit(const Tile& tile) {
    return tile.length <= kHalf && tile.operands[kX].group_stride == tile.length;
  }

  /// Sums the rows that fill whole vectors, while fetching `wanted`, and returns their number.
  template <Statistic kStatistic, bool kHasFrame>
  static NORMKIT_INLINE Index sum(const Tile& tile, Batch<C>& batch, const void* wanted) {
    const Tag<C> d;
    const Integers di;
    const Index length = tile.length;
    const auto element = hn::And(hn::Iota(di, 0), hn::Set(di, kHalf - 1));
    const auto row = hn::IfThenZeroElse(hn::FirstN(di, kHalf), hn::Set(di, 1));
    const auto lengths = hn::Set(di, static_cast<hn::TFromD<Integers>>(length));
    const auto spread = hn::IndicesFromVec(d, hn::Add(element, hn::Mul(row, lengths)));
    const auto is_element = hn::RebindMask(d, hn::Lt(element, lengths));

    const T* const x = tile.operands[kX].at<T>(batch.first, 0);
    Index lane = 0;
    for (const Index count = batch.count; lane + kStep <= count; lane += kStep) {
      V totals[kHalf];   // NOLINT(*-avoid-c-arrays): std::array drops the alignment.
      V squares[kHalf];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 8
      for (int pair = 0; pair < kHalf; ++pair) {
        const Index offset = (lane + (Index{2} * pair)) * length;
        V lanes = hn::TableLookupLanes(load(x + offset, Part{2 * length}), spread);
        if constexpr (kHasFrame) {
          const auto rows = hn::IndicesFromVec(d, hn::Add(row, hn::Set(di, 2 * pair)));
          lanes = in_frame<true>(lanes, hn::TableLookupLanes(load(&batch.scale[lane]), rows),
                                 hn::TableLookupLanes(load(&batch.pivot[lane]), rows));
        } else {
          prefetch(wanted, offset * static_cast<Index>(sizeof(T)));
        }
        LaneSums<kStatistic, C> sums;
        sums.add(hn::IfThenElseZero(is_element, lanes));
        totals[pair] = sums.sum;
        squares[pair] = sums.sum_of_squares;
      }
      if constexpr (kStatistic == Statistic::moments)
        store(sum_each_run<C, kHalf>(totals), &batch.sum[lane]);
      store(sum_each_run<C, kHalf>(squares), &batch.sum_of_squares[lane]);
    }
    return lane;
  }
};

NORMKIT_SIMD_END
