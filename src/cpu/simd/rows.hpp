// Groups whose elements are contiguous. A batch of rows stays in L1 between its passes.
#pragma once

#include "cpu/simd/apply.hpp"
#include "cpu/simd/packed_rows.hpp"

NORMKIT_SIMD_BEGIN

/// Lane i of the result is the sum of the lanes of `vectors[i]`, added as a tree of neighbours.
/// The array has one entry to spare, and is used up.
template <class C>
NORMKIT_INLINE Vector<C> sum_each_vector(Vector<C>* vectors, [[maybe_unused]] Index count) {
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
  static constexpr Index kSize = sizeof(T);
  /// No sum adds more terms than this one after another.
  static constexpr Index kChain = 8;
  static constexpr Index kBatchBytes = 12288;
  /// How far ahead to fetch input that is read only once.
  static constexpr Index kStreamDistance = 2048;

 public:
  static constexpr auto kAlongLine = &TileOperand::element_stride;

  NORMKIT_INLINE explicit Rows(const Tile& tile) : tile_(tile) {}

  [[nodiscard]] NORMKIT_INLINE Index batch_size() const {
    const Index rows = kBatchBytes / (tile_.length * kSize);
    return rows < kStep ? std::max<Index>(rows, 1) : std::min<Index>(rows, 256) / kStep * kStep;
  }

  template <Statistic kStatistic>
  NORMKIT_INLINE void start(Batch<C>& /*batch*/) const {}

  template <Statistic kStatistic, bool kHasFrame>
  HWY_NOINLINE void sum(Batch<C>& batch) const {
    const TileOperand wanted = wanted_next(batch);
    const Index lane = with_packed_length<C>(tile_, kX, [&](auto length) NORMKIT_INLINE_LAMBDA {
      return PackedRows<T, length()>::template sum<kStatistic, kHasFrame>(tile_, batch,
                                                                          wanted.data);
    });
    with_line_kind<C>(tile_.length, kChain * kStep, [&](auto kind) NORMKIT_INLINE_LAMBDA {
      sum_rows<kStatistic, kHasFrame, kind()>(batch, lane, wanted);
    });
  }

  template <Affine kAffine, bool kHasFrame>
  HWY_NOINLINE void apply(const Batch<C>& batch) const {
    const auto& operands = tile_.operands;
    Index lane = 0;
    if (operands[kX].group_stride == operands[kY].group_stride &&
        operands[kWeight].group_stride == 0 && operands[kBias].group_stride == 0) {
      lane = with_packed_length<C>(tile_, kX, [&](auto length) NORMKIT_INLINE_LAMBDA {
        return PackedRows<T, length()>::template apply<kAffine, kHasFrame>(tile_, batch);
      });
    }
    // The next batch is fetched while this one is written.
    const bool was_summed = tile_.transforms == nullptr && tile_.rule.statistic != Statistic::given;
    const Traffic traffic = {nullptr, was_summed ? bytes_to_next_batch(batch, kX) : kStreamDistance,
                             was_summed ? bytes_to_next_batch(batch, kY) : kStreamDistance,
                             tile_.streams};
    constexpr bool kHasRuns = kAffine == Affine::any;
    const Index line = kHasRuns ? tile_.run : tile_.length;
    with_line_kind<C>(line, kMaxShortLine<T>, [&](auto kind) NORMKIT_INLINE_LAMBDA {
      const Tile tile = tile_;  // A copy, which no store can be taken to change.
      const Tile* const given = if_given(tile_);
      for (const Index first = batch.first, count = batch.count; lane < count; ++lane) {
        const Transform<V> transform = batch.transform_of(lane);
        for (Place place = {first + lane, 0, 0};; ++place.run) {
          apply_line<T, kAffine, kHasFrame, kAlongLine, kind()>(
              tile, given, place, line, traffic,
              [&](Index) NORMKIT_INLINE_LAMBDA { return transform; });
          place.element += line;
          if (!kHasRuns || place.element == tile.length) break;
        }
      }
    });
  }

 private:
  [[nodiscard]] NORMKIT_INLINE Index bytes_to_next_batch(const Batch<C>& batch, int operand) const {
    return (tile_.groups == 1 ? tile_.length : batch.count * tile_.operands[operand].group_stride) *
           kSize;
  }

  /// The rows to fetch while a batch is summed, so that memory is kept busy in both passes: its own
  /// y, or else further x.
  [[nodiscard]] NORMKIT_INLINE TileOperand wanted_next(const Batch<C>& batch) const {
    const bool has_y = tile_.operands[kY].data != nullptr;
    const bool fetches_y = has_y && !(tile_.streams && tile_.run > kMaxShortLine<T>);
    TileOperand rows = tile_.operands[fetches_y ? kY : kX];
    const Index ahead = fetches_y ? 0 : has_y ? bytes_to_next_batch(batch, kX) : kStreamDistance;
    rows.data =
        const_cast<char*>(displaced(rows.at<T>(batch.first, 0), ahead));  // NOLINT(*-const-cast)
    return rows;
  }

  template <Statistic kStatistic, bool kHasFrame, LineKind kKind>
  NORMKIT_INLINE void sum_rows(Batch<C>& batch, Index lane, const TileOperand wanted) const {
    const TileOperand x = tile_.operands[kX];
    const Index length = tile_.length;
    for (const Index first = batch.first, lanes = batch.count; lane < lanes; lane += kStep) {
      const Index count = std::min(kStep, lanes - lane);
      V firsts[kStep + 1];   // NOLINT(*-avoid-c-arrays): std::array would drop the alignment.
      V seconds[kStep + 1];  // NOLINT(*-avoid-c-arrays)
      for (Index i = 0; i < count; ++i) {
        if (kHasFrame && batch.scale[lane + i] == 1 && batch.pivot[lane + i] == 0) {
          // This row is settled, and the pass is for its neighbours' sake.
          if constexpr (kStatistic == Statistic::moments)
            firsts[i] = hn::IfThenElseZero(first_lanes<C>(1), splat(batch.gain[lane + i]));
          seconds[i] = hn::IfThenElseZero(first_lanes<C>(1), splat(batch.shift[lane + i]));
          continue;
        }
        const RowSums<kStatistic, kHasFrame> row = {
            x.at<T>(first + lane + i, 0), length,
            displaced(wanted.data, (lane + i) * wanted.group_stride * kSize),
            splat(batch.scale[lane + i]), splat(batch.pivot[lane + i])};
        LaneSums<kStatistic, C> sums;
        if constexpr (kKind == LineKind::partial) row.add_partial(sums);
        if constexpr (kKind == LineKind::few_vectors) row.add_chain(sums, 0);
        if constexpr (kKind == LineKind::many_vectors) row.add_blocks(sums);
        if constexpr (kStatistic == Statistic::moments) firsts[i] = sums.first;
        seconds[i] = sums.second;
      }
      if constexpr (kStatistic == Statistic::moments)
        store(sum_each_vector<C>(firsts, count), &batch.offset[lane]);
      store(sum_each_vector<C>(seconds, count), &batch.spread[lane]);
    }
  }

  /// Element i goes to lane i mod kStep whatever its address, except in the last, partial vector.
  template <Statistic kStatistic, bool kHasFrame>
  struct RowSums {
    using Sum = LaneSums<kStatistic, C>;

    const T* x;
    Index n;
    const char* wanted;
    V scale;
    V pivot;

    template <class Extent = Whole>
    NORMKIT_INLINE V distance(Index i, Extent extent = {}) const {
      return in_frame<kHasFrame>(load(x + i, extent), scale, pivot);
    }

    NORMKIT_INLINE void add_partial(Sum& sum) const {
      prefetch(wanted, 0);
      const V lanes = distance(0, Part{n});
      sum.add(kHasFrame ? hn::IfThenElseZero(first_lanes<C>(n), lanes) : lanes);
    }

    NORMKIT_INLINE void add_chain(Sum& sum, Index i) const {
      for (; i + kStep <= n; i += kStep) {
        prefetch(wanted, i * kSize);
        sum.add(distance(i));
      }
      if (i < n)
        sum.add(hn::IfThenZeroElse(first_lanes<C>(kStep - (n % kStep)), distance(n - kStep)));
    }

    NORMKIT_INLINE void add_blocks(Sum& total) const {
      Sum excess;
      const Index blocked = n - (n % (4 * kStep));
      for (Index i = 0; i < blocked;) {
        Sum a;
        Sum b;
        Sum c;
        Sum d;
        for (const Index end = std::min(blocked, i + (4 * kChain * kStep)); i < end;
             i += 4 * kStep) {
#pragma GCC unroll 4
          for (Index byte = 0; byte < 4 * kStep * kSize; byte += kCacheLine)
            prefetch(wanted, (i * kSize) + byte);
          a.add(distance(i));
          b.add(distance(i + kStep));
          c.add(distance(i + (2 * kStep)));
          d.add(distance(i + (3 * kStep)));
        }
        a.add(b);
        c.add(d);
        a.add(c);
        total.add(a, excess);
      }
      if (blocked == n) return;
      Sum rest;
      add_chain(rest, blocked);
      total.add(rest, excess);
    }
  };

  const Tile& tile_;
};

NORMKIT_SIMD_END
