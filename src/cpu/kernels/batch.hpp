// The statistics of a batch of groups, one group in each lane: core/statistics.hpp in vectors.
#pragma once

#include <cmath>

#include "cpu/kernels/elements.hpp"
#include "cpu/kernels/forms.hpp"
#include "cpu/kernels/powers.hpp"

NORMKIT_SIMD_BEGIN

/// x · scale − pivot, or just x where they are known to be 1 and 0.
template <bool kHasFrame, class V>
NORMKIT_INLINE V in_frame(V x, V scale, V pivot) {
  return kHasFrame ? hn::MulSub(x, scale, pivot) : x;
}

/// The running sums of `Sums`, in every lane.
template <Statistic kStatistic, class C>
struct LaneSums {
  Vector<C> sum = hn::Zero(Tag<C>());
  Vector<C> sum_of_squares = hn::Zero(Tag<C>());

  // NOLINTNEXTLINE(modernize-use-equals-default): needs the target's attributes.
  NORMKIT_INLINE LaneSums() {}

  NORMKIT_INLINE void add(Vector<C> d) {
    if constexpr (kStatistic == Statistic::moments) sum = hn::Add(sum, d);
    if constexpr (kStatistic == Statistic::l1_norm) {
      sum_of_squares = hn::Add(sum_of_squares, hn::Abs(d));
    } else {
      sum_of_squares = hn::MulAdd(d, d, sum_of_squares);
    }
  }

  NORMKIT_INLINE void add(const LaneSums& other) {
    if constexpr (kStatistic == Statistic::moments) sum = hn::Add(sum, other.sum);
    sum_of_squares = hn::Add(sum_of_squares, other.sum_of_squares);
  }

  /// `excess` carries the rounding errors from one call to the next.
  NORMKIT_INLINE void add(const LaneSums& other, LaneSums& excess) {
    if constexpr (kStatistic == Statistic::moments) add_compensated(other.sum, sum, excess.sum);
    add_compensated(other.sum_of_squares, sum_of_squares, excess.sum_of_squares);
  }
};

template <class C>
struct Batch {
  static constexpr Index kCapacity = kBatchLaneBytes / sizeof(C);
  // The slack lets a vector start at any lane, and keeps the arrays in different cache sets.
  using Lanes = std::array<C, kCapacity + (kMaxVectorBytes / sizeof(C))>;

  // The members of `Sums`, `Summary` and `Transform`.
  alignas(kMaxVectorBytes) Lanes sum;
  Lanes sum_of_squares;
  Lanes scale;
  Lanes pivot;
  Lanes offset;
  Lanes variance;
  Lanes gain;
  Lanes shift;
  Index first;  ///< The tile's group in lane 0.
  Index count;
  /// Until it is set, every scale is 1 and every pivot 0, whatever their lanes hold.
  bool has_frames;
  bool has_nan;  ///< Whether some gain is NaN.

  NORMKIT_INLINE void make_frames() {
    if (has_frames) return;
    has_frames = true;
    for (Index i = 0; i < count; i += kLanes<C>) {
      store(splat<C>(1), &scale[i]);
      store(splat<C>(0), &pivot[i]);
    }
  }

  NORMKIT_INLINE Transform<Vector<C>> transforms_from(Index lane) const {
    return {load(&scale[lane]), load(&pivot[lane]), load(&gain[lane]), load(&shift[lane])};
  }

  NORMKIT_INLINE Transform<Vector<C>> transform_of(Index lane) const {
    return {splat(scale[lane]), splat(pivot[lane]), splat(gain[lane]), splat(shift[lane])};
  }

  NORMKIT_INLINE void set_transform(Index lane, const Transform<C>& transform) {
    make_frames();
    scale[lane] = transform.scale;
    pivot[lane] = transform.pivot;
    gain[lane] = transform.gain;
    shift[lane] = transform.shift;
    has_nan = has_nan || std::isnan(transform.gain);
  }

  NORMKIT_INLINE Summary<double> summary_of(Index lane, const Rule& rule) const {
    return widen(Summary<C>{has_frames ? scale[lane] : 1, has_frames ? pivot[lane] : 0,
                            offset[lane], variance[lane]},
                 rule);
  }

  /// `normkit::refine` in every lane. A settled lane keeps its frame, so another pass for the sake
  /// of its neighbours gives it the same bits again.
  template <Statistic kStatistic>
  NORMKIT_INLINE bool refine(Index length, const Rule& rule, int pass) {
    const Tag<C> d;
    const Index lanes = count;
    const bool averages = rule.averages();
    const auto inverse_count = splat(1 / static_cast<C>(length));
    const auto tiny = splat<C>(rule.resolves_tiny ? Range<C>::kTinySquare : 0);
    const auto largest = splat(std::numeric_limits<C>::max());
    const auto uncentred_limit = splat<C>(rule.max_cancelled_uncentred);
    bool again = false;
    for (Index i = 0; i < lanes; i += kLanes<C>) {
      const auto squares = load(&sum_of_squares[i]);
      const auto mean_square = hn::Mul(squares, inverse_count);
      const auto overflowed = hn::Not(hn::Le(squares, largest));
      auto doubtful = hn::Or(overflowed, hn::Lt(mean_square, tiny));
      auto mean = splat<C>(0);
      auto off_centre = overflowed;
      if constexpr (kStatistic == Statistic::moments) {
        mean = hn::Mul(load(&sum[i]), inverse_count);
        const auto square = hn::Mul(mean, mean);
        store(hn::Sub(mean_square, square), &variance[i]);
        const auto limit = has_frames ? hn::IfThenElse(hn::Eq(load(&pivot[i]), splat<C>(0)),
                                                       uncentred_limit, splat<C>(kMaxCancelled))
                                      : uncentred_limit;
        off_centre = hn::Gt(square, hn::Mul(mean_square, limit));
        doubtful = hn::Or(doubtful, off_centre);
      } else {
        store(averages ? mean_square : squares, &variance[i]);
      }
      store(mean, &offset[i]);
      if (HWY_LIKELY(hn::AllFalse(d, doubtful))) continue;
      const auto live = first_lanes<C>(lanes - i);
      if (hn::AllFalse(d, hn::And(doubtful, live)) || pass + 1 == kMaxPasses) continue;

      make_frames();
      const auto old_scale = load(&scale[i]);
      const auto old_pivot = load(&pivot[i]);
      const auto underflowed = hn::And(hn::Lt(mean_square, tiny),
                                       hn::Lt(hn::Abs(old_pivot), splat(Range<C>::kTinyPivot)));
      const auto rescales =
          hn::And(hn::Or(overflowed, underflowed), hn::Eq(old_scale, splat<C>(1)));
      const auto factor =
          hn::IfThenElse(overflowed, splat(Range<C>::kShrink), splat(Range<C>::kGrow));
      const auto centre = hn::Add(old_pivot, mean);
      const auto moves = hn::AndNot(hn::Eq(centre, old_pivot), off_centre);
      store(hn::IfThenElse(rescales, factor, old_scale), &scale[i]);
      store(hn::IfThenElse(rescales, hn::Mul(old_pivot, factor),
                           hn::IfThenElse(moves, centre, old_pivot)),
            &pivot[i]);
      again = again || !hn::AllFalse(d, hn::And(hn::Or(rescales, moves), live));
    }
    return again;
  }

  /// Lists the lanes from `begin` whose frames have moved. Which they are is too random for a
  /// branch.
  NORMKIT_INLINE Index list_moved(Index begin, C* list) {
    const Tag<C> d;
    Index listed = 0;
    for (Index i = begin; i < count; i += kLanes<C>) {
      const auto stayed =
          hn::And(hn::Eq(load(&scale[i]), splat<C>(1)), hn::Eq(load(&pivot[i]), splat<C>(0)));
      listed += static_cast<Index>(
          hn::CompressStore(hn::Add(hn::Iota(d, 0), splat(static_cast<C>(i))),
                            hn::AndNot(stayed, first_lanes<C>(count - i)), d, list + listed));
    }
    return listed;
  }

  NORMKIT_INLINE void take_given(const Tile& tile) {
    make_frames();
    // Spare lanes must not look like overflow.
    store(splat<C>(0), &offset[(count - 1) / kLanes<C> * kLanes<C>]);
    store(splat<C>(1), &variance[(count - 1) / kLanes<C> * kLanes<C>]);
    const auto is_dense = [&](int operand) {
      return tile.operands[operand].dtype == kDTypeOf<C> &&
             tile.operands[operand].group_stride == 1;
    };
    Index lane = 0;
    if (!kSavesCode && is_dense(kMean) && is_dense(kVariance)) {
      for (; lane + kLanes<C> <= count; lane += kLanes<C>) {
        const auto mean = load(tile.operands[kMean].at<C>(first + lane, 0));
        store(mean, &pivot[lane]);
        store(hn::Sub(mean, mean), &offset[lane]);  // NaN for an infinite mean, as below.
        store(load(tile.operands[kVariance].at<C>(first + lane, 0)), &variance[lane]);
      }
    }
    for (; lane < count; ++lane) {
      const Summary<C> given =
          given_summary<C>(tile.given(kMean, first + lane), tile.given(kVariance, first + lane));
      pivot[lane] = given.pivot;
      offset[lane] = given.offset;
      variance[lane] = given.variance;
    }
  }

  /// Turns the summaries into transforms, and writes the statistics that the tile asks for.
  template <Statistic kStatistic>
  NORMKIT_INLINE void finish(const Tile& tile) {
    const Rule rule = tile.rule;
    const bool averages = kStatistic >= Statistic::moments || rule.averages();
    const Index lanes = count;
    const bool may_be_scaled = has_frames;
    const auto floor = splat(rule.floor_as<C>());
    const auto tiny = splat(Range<C>::kTinySquare);
    const auto huge = splat(Range<C>::kHugeSquare);
    const auto has = [&](int operand) { return tile.operands[operand].data != nullptr; };
    const bool reports =
        has(kRstd) || (kStatistic == Statistic::moments && (has(kMean) || has(kVariance)));
    for (Index i = 0; i < lanes; i += kLanes<C>) {
      const auto measured = load(&variance[i]);
      auto base = averages ? hn::Add(measured, floor)
                           : hn::IfThenElse(hn::Lt(measured, floor), floor, measured);
      auto plain = hn::And(hn::Ge(base, tiny), hn::Le(base, huge));
      if (may_be_scaled) plain = hn::And(plain, hn::Eq(load(&scale[i]), splat<C>(1)));
      if (!averages) {
        // A group of zeros is common, and any finite gain serves it.
        const auto zeros = hn::Eq(base, splat<C>(0));
        base = hn::IfThenElse(zeros, tiny, base);
        plain = hn::Or(plain, zeros);
      }
      const bool adds_eps =
          kStatistic == Statistic::moments && rule.divisor == Divisor::eps_beside_root;
      const auto factor =
          kStatistic == Statistic::l1_norm ? hn::Div(splat<C>(1), base)
          : adds_eps
              ? hn::Div(splat<C>(1), hn::Add(hn::Sqrt(base), splat(static_cast<C>(rule.eps))))
              : inverse_sqrt<C>(base);
      store(factor, &gain[i]);
      store(hn::Neg(hn::Mul(load(&offset[i]), factor)), &shift[i]);
      if (!reports && HWY_LIKELY(hn::AllTrue(Tag<C>(), plain))) continue;
      const auto rare = hn::AndNot(plain, first_lanes<C>(lanes - i));
      if (reports || !hn::AllFalse(Tag<C>(), rare)) finish_lanes(tile, i, rare);
    }
  }

 private:
  NORMKIT_INLINE void report(const Tile& tile, Index lane, const Report& statistics) const {
    const Index group = first + lane;
    for_each_output(statistics, tile.rule, [&](int operand, double value) {
      const TileOperand& to = tile.operands[operand];
      if (to.data != nullptr) write_statistic(to.data, to.dtype, group * to.group_stride, value);
    });
  }

  HWY_NOINLINE void finish_lanes(const Tile& tile, Index begin, hn::Mask<Tag<C>> rare) {
    std::array<C, kLanes<C>> is_rare;
    store(hn::IfThenElseZero(rare, splat<C>(1)), is_rare.data());
    for (Index lane = begin; lane < std::min(count, begin + kLanes<C>); ++lane) {
      if (is_rare[lane - begin] == 0) {
        const double mean = (has_frames ? static_cast<double>(pivot[lane]) : 0) + offset[lane];
        report(tile, lane, {mean, variance[lane], gain[lane]});
        continue;
      }
      const Summary<double> summary =
          tile.rule.statistic == Statistic::given
              ? Summary<double>{.pivot = tile.given(kMean, first + lane),
                                .variance = tile.given(kVariance, first + lane)}
              : summary_of(lane, tile.rule);
      const Outcome<C> outcome = finish_carefully<C>(summary, tile.rule);
      set_transform(lane, outcome.transform);
      report(tile, lane, outcome.report);
    }
  }
};

NORMKIT_SIMD_END
