// Groups whose elements are contiguous. A batch of rows stays in L1 between its passes.
#pragma once

#include "cpu/simd/apply.hpp"
#include "cpu/simd/batch.hpp"

NORMKIT_SIMD_BEGIN

/// Lane i of the result is the sum of the lanes of `vectors[i]`, added as a tree of neighbours.
/// The array has one entry to spare, and is used up.
template <class C>
HWY_INLINE Vector<C> sum_each_vector(Vector<C>* vectors, [[maybe_unused]] Index count) {
#if HWY_TARGET != HWY_SCALAR
  const Tag<C> d;
  const auto level = [&](Index pairs) NORMKIT_INLINE_LAMBDA {
#pragma GCC unroll 8
    for (Index i = 0; i < pairs; ++i) {
      const Vector<C> low = vectors[2 * i];
      const Vector<C> high = vectors[(2 * i) + 1];
      vectors[i] = hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  };
  if (count == kLanes<C>) {
#pragma GCC unroll 4
    for (Index pairs = kLanes<C> / 2; pairs > 0; pairs /= 2) level(pairs);
  } else {
    for (Index width = kLanes<C>; width > 1; width /= 2) {
      vectors[count] = hn::Zero(d);
      count = (count + 1) / 2;
      level(count);
    }
  }
#endif
  return vectors[0];
}

template <class T>
class Rows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;
  /// No sum adds more terms than this one after another.
  static constexpr Index kChain = 8;
  static constexpr Index kBatchBytes = 8192;

 public:
  HWY_INLINE explicit Rows(const Tile& tile) : tile_(tile) {}

  [[nodiscard]] HWY_INLINE Index batch_size() const {
    const Index rows = kBatchBytes / (tile_.length * static_cast<Index>(sizeof(T)));
    return rows < kStep ? std::max<Index>(rows, 1) : std::min<Index>(rows, 256) / kStep * kStep;
  }

  template <Statistic kStatistic>
  HWY_INLINE void start(Batch<C>& batch) const {
    batch.reset_frames();
  }

  template <Statistic kStatistic>
  HWY_NOINLINE void sum(Batch<C>& batch) const {
    Index lane = 0;
    if (is_packed(kX)) {
      with_packed_length([&](auto length) NORMKIT_INLINE_LAMBDA {
        lane = sum_packed<kStatistic, length()>(batch);
      });
    }
    const TileOperand x = tile_.operands[kX];
    const Index length = tile_.length;
    for (; lane < batch.count; lane += kStep) {
      const Index count = std::min(kStep, batch.count - lane);
      V firsts[kStep + 1];   // NOLINT(*-avoid-c-arrays): std::array would drop the alignment.
      V seconds[kStep + 1];  // NOLINT(*-avoid-c-arrays)
      for (Index i = 0; i < count; ++i) {
        const auto sums =
            sum_row<kStatistic>(x.at<T>(batch.first + lane + i, 0), length,
                                splat(batch.scale[lane + i]), splat(batch.pivot[lane + i]));
        if constexpr (kStatistic == Statistic::moments) firsts[i] = sums.first;
        seconds[i] = sums.second;
      }
      if constexpr (kStatistic == Statistic::moments) {
        store(sum_each_vector<C>(firsts, count), &batch.offset[lane]);
      }
      store(sum_each_vector<C>(seconds, count), &batch.spread[lane]);
    }
  }

  template <Affine kAffine>
  HWY_NOINLINE void apply(const Batch<C>& batch) const {
    const Tile tile = tile_;  // A copy, which no store can be taken to change.
    Index lane = 0;
    if (is_packed(kX) && is_packed(kY) && tile.operands[kWeight].group_stride == 0 &&
        tile.operands[kBias].group_stride == 0) {
      with_packed_length([&](auto length) NORMKIT_INLINE_LAMBDA {
        lane = apply_packed<kAffine, length()>(batch);
      });
    }
    // The next batch is fetched while this one is written.
    const auto bytes_to_next = [&](int operand) {
      const Index stride =
          tile.groups == 1 ? tile.length : batch.count * tile.operands[operand].group_stride;
      return stride * static_cast<Index>(sizeof(T));
    };
    const Index ahead = tile.transforms == nullptr ? bytes_to_next(kX) : kBatchBytes / 4;
    const Traffic traffic = {nullptr, ahead, bytes_to_next(kY), tile.streams};
    const Index first = batch.first;
    const Tile* const given = if_given(tile_);
    for (const Index count = batch.count; lane < count; ++lane) {
      const Transform<V> transform = batch.transform_of(lane);
      apply_line<T, kAffine>(tile, given, first + lane, 0, kAlongLine, tile.length, traffic,
                             [&](Index) NORMKIT_INLINE_LAMBDA { return transform; });
    }
  }

  static constexpr auto kAlongLine = &TileOperand::element_stride;

 private:
  // Element i goes to lane i mod kStep whatever its address, except in the last, partial vector.
  template <Statistic kStatistic>
  static HWY_INLINE LaneSums<kStatistic, C> sum_row(const T* x, Index n, V scale, V pivot) {
    using Sum = LaneSums<kStatistic, C>;
    const auto distance = [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      return hn::MulSub(load(x + i, extent), scale, pivot);
    };
    const auto chain = [&](Index i) NORMKIT_INLINE_LAMBDA {
      Sum sum;
      for (; i + kStep <= n; i += kStep) sum.add(distance(i, Whole()));
      if (i == n) return sum;
      if (n < kStep) {
        sum.add(hn::IfThenElseZero(first_lanes<C>(n), distance(0, Part{n})));
      } else {
        sum.add(hn::IfThenZeroElse(first_lanes<C>(i + kStep - n), distance(n - kStep, Whole())));
      }
      return sum;
    };
    if (n <= kChain * kStep) return chain(0);

    Sum total;
    Sum excess;
    Index i = 0;
    while (i + (4 * kStep) <= n) {
      Sum a;
      Sum b;
      Sum c;
      Sum d;
      for (const Index end = std::min(n, i + (4 * kChain * kStep)); i + (4 * kStep) <= end;
           i += 4 * kStep) {
        a.add(distance(i, Whole()));
        b.add(distance(i + kStep, Whole()));
        c.add(distance(i + (2 * kStep), Whole()));
        d.add(distance(i + (3 * kStep), Whole()));
      }
      a.add(b);
      c.add(d);
      a.add(c);
      total.add(a, excess);
    }
    if (i < n) total.add(chain(i), excess);
    return total;
  }

  // Rows of up to four elements that follow one another are taken apart into one vector for each
  // element. The arithmetic is that of the other path, so a row's bits don't depend on the batch.

  [[nodiscard]] HWY_INLINE bool is_packed(int operand) const {
    return tile_.length <= std::min<Index>(4, kStep) &&
           tile_.operands[operand].group_stride == tile_.length;
  }

  template <class Function>
  HWY_INLINE void with_packed_length(const Function& function) const {
    if (tile_.length == 1) function(std::integral_constant<int, 1>());
    if (tile_.length == 2) function(std::integral_constant<int, 2>());
    if (tile_.length == 3) function(std::integral_constant<int, 3>());
    if (tile_.length == 4) function(std::integral_constant<int, 4>());
  }

  template <int kLength>
  struct Packed {
    hn::Vec<StoredTag<T>> elements[kLength];  // NOLINT(*-avoid-c-arrays)

    HWY_INLINE explicit Packed(const T* rows) {
      const StoredTag<T> d;
      auto* const v = elements;
      if constexpr (kLength == 1) v[0] = hn::LoadU(d, stored(rows));
      if constexpr (kLength == 2) hn::LoadInterleaved2(d, stored(rows), v[0], v[1]);
      if constexpr (kLength == 3) hn::LoadInterleaved3(d, stored(rows), v[0], v[1], v[2]);
      if constexpr (kLength == 4) hn::LoadInterleaved4(d, stored(rows), v[0], v[1], v[2], v[3]);
    }

    HWY_INLINE void store_to(T* rows) const {
      const StoredTag<T> d;
      const auto* const v = elements;
      if constexpr (kLength == 1) hn::StoreU(v[0], d, stored(rows));
      if constexpr (kLength == 2) hn::StoreInterleaved2(v[0], v[1], d, stored(rows));
      if constexpr (kLength == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, stored(rows));
      if constexpr (kLength == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, stored(rows));
    }
  };

  template <Statistic kStatistic, int kLength>
  HWY_INLINE Index sum_packed(Batch<C>& batch) const {
    const T* const x = tile_.operands[kX].at<T>(batch.first, 0);
    Index lane = 0;
    for (; lane + kStep <= batch.count; lane += kStep) {
      const Packed<kLength> rows(x + (lane * kLength));
      LaneSums<kStatistic, C> sums[4];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 4
      for (int i = 0; i < kLength; ++i) {
        sums[i].add(hn::MulSub(widen_lanes<T>(rows.elements[i]), load(&batch.scale[lane]),
                               load(&batch.pivot[lane])));
      }
      sums[0].add(sums[1]);
      sums[2].add(sums[3]);
      sums[0].add(sums[2]);
      store(sums[0].first, &batch.offset[lane]);
      store(sums[0].second, &batch.spread[lane]);
    }
    return lane;
  }

  template <Affine kAffine, int kLength>
  HWY_INLINE Index apply_packed(const Batch<C>& batch) const {
    constexpr Index kRowBytes = kLength * sizeof(T);
    const T* const x = tile_.operands[kX].at<T>(batch.first, 0);
    T* const y = tile_.operands[kY].at<T>(batch.first, 0);
    const Tile* const given = if_given(tile_);
    V weight[kLength];  // NOLINT(*-avoid-c-arrays)
    V bias[kLength];    // NOLINT(*-avoid-c-arrays)
    for (int i = 0; i < kLength; ++i) {
      weight[i] = Parameter<T, Affine::any>(tile_.operands[kWeight], 0, i, 0, 1).at(0, Whole());
      bias[i] = Parameter<T, Affine::any>(tile_.operands[kBias], 0, i, 0, -0.0F).at(0, Whole());
    }
    Index lane = 0;
    for (const Index count = batch.count; lane + kStep <= count; lane += kStep) {
      for (Index byte = 0; byte < kStep * kRowBytes; byte += kCacheLine) {
        prefetch(x, ((count + lane) * kRowBytes) + byte);
      }
      Packed<kLength> rows(x + (lane * kLength));
      const Transform<V> transform = batch.transforms_from(lane);
#pragma GCC unroll 4
      for (int i = 0; i < kLength; ++i) {
        rows.elements[i] = narrow_lanes<T>(
            transform_lanes<kAffine>(widen_lanes<T>(rows.elements[i]), transform, weight[i],
                                     bias[i], {given, batch.first + lane, 1}));
      }
      rows.store_to(y + (lane * kLength));
    }
    return lane;
  }

  const Tile& tile_;
};

NORMKIT_SIMD_END
