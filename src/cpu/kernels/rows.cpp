// Groups whose elements are contiguous. A batch of rows stays in L1 between its passes.
#include <bit>

#include "cpu/kernels/normalize.hpp"
#include "cpu/kernels/packed_rows.hpp"
#include "cpu/kernels/paired_rows.hpp"
#include "cpu/kernels/row_sums.hpp"
#include "cpu/kernels/short_rows.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
class Rows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;
  static constexpr Index kSize = sizeof(T);
  static constexpr Index kBatchBytes = 12288;
  static constexpr Index kMaxBatch = 256;
  /// How far ahead to fetch input that is read only once.
  static constexpr Index kStreamDistance = 2048;

 public:
  static constexpr auto kAlongLine = &TileOperand::element_stride;

  NORMKIT_INLINE explicit Rows(const Tile& tile) : tile_(tile), short_rows_(tile) {}

  [[nodiscard]] NORMKIT_INLINE Index batch_size() const {
    const Index rows = kBatchBytes / (tile_.length * kSize);
    return rows < kStep ? std::max<Index>(rows, 1) : std::min(rows, kMaxBatch) / kStep * kStep;
  }

  template <Statistic kStatistic>
  NORMKIT_INLINE void start(Batch<C>& /*batch*/) const {}

  template <Statistic kStatistic, bool kHasFrame>
  HWY_NOINLINE void sum(Batch<C>& batch) const {
    const TileOperand wanted = wanted_next(batch);
    Index lane = with_packed_length<C>(tile_, [&](auto length) NORMKIT_INLINE_LAMBDA {
      return PackedRows<T, length()>::template sum<kStatistic, kHasFrame>(tile_, batch,
                                                                          wanted.data);
    });
    if constexpr (PairedRows<T>::kExist) {
      if (lane == 0 && PairedRows<T>::suit(tile_))
        lane = PairedRows<T>::template sum<kStatistic, kHasFrame>(tile_, batch, wanted.data);
    }
    with_line_kind<C>(tile_.length, kMaxChainedRow<C>, [&](auto kind) NORMKIT_INLINE_LAMBDA {
      if constexpr (kHasFrame) {
        sum_moved_rows<kStatistic, kind()>(batch, lane);
      } else {
        sum_rows<kStatistic, kind()>(batch, lane, wanted);
      }
    });
  }

  NORMKIT_INLINE void apply(Batch<C>& batch, Form wanted) const {
    if constexpr (!kSavesCode) {
      if (wanted.checks && tile_.rule.guards_underflow) wanted.checks = may_underflow(batch);
    }
    const Index lane = short_rows_.apply(batch, wanted);
    if (lane == batch.count) return;
    const auto apply_rest = [&](auto form)
                                NORMKIT_INLINE_LAMBDA { apply_in<form()>(batch, lane, wanted); };
    using enum Affine;
    if constexpr (kSavesCode) {
      with_form<T, Form{none, false}, Form{weight, false}, checked(weight), Form{dense, false},
                Form{dense, true}, checked(constant), buffered(any)>(wanted, apply_rest);
    } else {
      with_form<T, Form{none, false}, Form{none, true}, Form{weight, false}, Form{weight, true},
                checked(weight), Form{offset, false}, checked(offset), Form{dense, false},
                Form{dense, true}, checked(dense), Form{constant, true}, activated(constant),
                checked(constant), checked(any), buffered(dense), buffered(constant),
                buffered(any)>(wanted, apply_rest);
    }
  }

 private:
  /// Trained weights are often not harmless. A look at the bits of a batch that is in L1 costs a
  /// fifth of a test of every x̂.
  [[nodiscard]] HWY_NOINLINE bool may_underflow(const Batch<C>& batch) const {
    using Bits = hwy::UnsignedFromSize<sizeof(T)>;
    const hn::ScalableTag<Bits> d;
    const auto step = static_cast<Index>(hn::Lanes(d));
    if (batch.has_frames || batch.has_nan || tile_.length < step) return true;
    // Doubling drops the sign, and subtracting 1 puts zero last.
    const auto one = hn::Set(d, Bits{1});
    auto least = hn::Sub(hn::Zero(d), one);
    C gain = std::numeric_limits<C>::max();
    for (Index lane = 0; lane < batch.count; ++lane) {
      const auto* const x =
          reinterpret_cast<const Bits*>(tile_.operands[kX].at<T>(batch.first + lane, 0));
      const auto rank = [&](Index i) NORMKIT_INLINE_LAMBDA {
        const auto bits = hn::LoadU(d, x + i);
        return hn::Sub(hn::Add(bits, bits), one);
      };
      const Index last = tile_.length - step;
      Index i = 0;
      for (; i + step < last; i += 2 * step)
        least = hn::Min(least, hn::Min(rank(i), rank(i + step)));
      least = hn::Min(least, hn::Min(rank(std::min(i, last)), rank(last)));
      gain = std::min(gain, batch.gain[lane]);
    }
    // A batch of zeros gives −0, and needs no test either.
    const auto bits = static_cast<Bits>((hn::GetLane(hn::MinOfLanes(d, least)) / 2) + 1);
    const C smallest = widen(std::bit_cast<T>(bits));
    return smallest != 0 && smallest * gain < 2 * std::numeric_limits<C>::min();
  }

  template <Form kForm>
  HWY_NOINLINE void apply_in(Batch<C>& batch, Index lane, const Form& wanted) const {
    if constexpr (kForm.has_frame) batch.make_frames();
    // The next batch is fetched while this one is written.
    const bool was_summed = tile_.transforms == nullptr && tile_.rule.statistic != Statistic::given;
    constexpr bool kHasRuns = kForm.affine >= Affine::constant;
    const Index line = kHasRuns ? tile_.run : tile_.length;
    const Traffic traffic = {nullptr, was_summed ? bytes_to_next_batch(batch, kX) : kStreamDistance,
                             was_summed ? bytes_to_next_batch(batch, kY) : kStreamDistance,
                             streams(line)};
    with_line_kind_of<kForm, T>(line, [&](auto kind) NORMKIT_INLINE_LAMBDA {
      const Writer writer(tile_, wanted);
      for (const Index first = batch.first, count = batch.count; lane < count; ++lane) {
        // Not const, or GCC would copy it through the stack for each vector that is checked.
        Transform<V> transform = batch.transform_of(lane);
        for (Place place = {first + lane, 0, 0};; ++place.run) {
          writer.write<T, kForm, false, kind()>(
              place, line, traffic, LineParameters<T, kForm.affine>(writer.tile, place, kAlongLine),
              [&](Index) NORMKIT_INLINE_LAMBDA { return transform; });
          place.element += line;
          if (!kHasRuns || place.element == writer.tile.length) break;
        }
      }
    });
  }

  /// A cache line that two lines share is not streamed, and the stores behind it wait for memory.
  [[nodiscard]] NORMKIT_INLINE bool streams(Index line) const {
    return tile_.streams && (line * kSize % kCacheLine == 0 || line * kSize >= kStreamDistance);
  }

  [[nodiscard]] NORMKIT_INLINE Index bytes_to_next_batch(const Batch<C>& batch, int operand) const {
    return (tile_.groups == 1 ? tile_.length : batch.count * tile_.operands[operand].group_stride) *
           kSize;
  }

  /// The rows to fetch while a batch is summed, so that memory is kept busy in both passes: its own
  /// y, or else further x.
  [[nodiscard]] NORMKIT_INLINE TileOperand wanted_next(const Batch<C>& batch) const {
    const bool has_y = tile_.operands[kY].data != nullptr;
    const bool fetches_y = has_y && !(streams(tile_.run) && tile_.run > kMaxShortLine<T>);
    TileOperand rows = tile_.operands[fetches_y ? kY : kX];
    const Index ahead = fetches_y ? 0 : has_y ? bytes_to_next_batch(batch, kX) : kStreamDistance;
    rows.data =
        const_cast<char*>(displaced(rows.address(batch.first, 0), ahead));  // NOLINT(*-const-cast)
    return rows;
  }

  template <Statistic kStatistic, LineKind kKind>
  NORMKIT_INLINE void sum_rows(Batch<C>& batch, Index lane, const TileOperand wanted) const {
    const TileOperand x = tile_.operands[kX];
    const Index length = tile_.length;
    for (const Index first = batch.first, lanes = batch.count; lane < lanes; lane += kStep) {
      const auto sums = sum_each_row<kStatistic, kKind, C>(
          std::min(kStep, lanes - lane), [&](Index i) NORMKIT_INLINE_LAMBDA {
            return Row<T, false>{x.at<T>(first + lane + i, 0), length,
                                 displaced(wanted.data, (lane + i) * wanted.group_stride * kSize)};
          });
      if constexpr (kStatistic == Statistic::moments) store(sums.sum, &batch.sum[lane]);
      store(sums.sum_of_squares, &batch.sum_of_squares[lane]);
    }
  }

  /// A later pass, which only the rows whose frames have moved need.
  template <Statistic kStatistic, LineKind kKind>
  NORMKIT_INLINE void sum_moved_rows(Batch<C>& batch, Index lane) const {
    const TileOperand x = tile_.operands[kX];
    const Index length = tile_.length;
    std::array<C, kMaxBatch + kStep> moved;
    const Index count = batch.list_moved(lane, moved.data());
    for (Index done = 0; done < count; done += kStep) {
      const auto lane_of = [&](Index i) { return static_cast<int>(moved[done + i]); };
      const Index rows = std::min(kStep, count - done);
      const auto sums =
          sum_each_row<kStatistic, kKind, C>(rows, [&](Index i) NORMKIT_INLINE_LAMBDA {
            const Index own = lane_of(i);
            return Row<T, true>{x.at<T>(batch.first + own, 0), length, nullptr, batch.scale[own],
                                batch.pivot[own]};
          });
      std::array<C, kStep> totals;
      std::array<C, kStep> squares;
      store(sums.sum, totals.data());
      store(sums.sum_of_squares, squares.data());
      for (Index i = 0; i < rows; ++i) {
        batch.sum[lane_of(i)] = totals[i];
        batch.sum_of_squares[lane_of(i)] = squares[i];
      }
    }
  }

  const Tile& tile_;
  ShortRows<T> short_rows_;
};

template <class T>
constexpr TileKernel kRowsOf = normalize_tile<T, Rows<T>>;

NORMKIT_SIMD_END

NORMKIT_DEFINE_KERNELS(TileKernel, kRows, kRowsOf);
