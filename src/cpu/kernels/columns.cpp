// Groups that lie side by side in memory: each lane of a vector belongs to another group.
#include "cpu/kernels/epilogue.hpp"
#include "cpu/kernels/normalize.hpp"
#include "cpu/kernels/stretch.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
class Columns {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;
  static constexpr Index kSize = sizeof(T);
  /// Lines are read this many at a time, and summed in registers.
  static constexpr Index kChain = 8;
  /// A mean of this many lines is almost surely a good enough pivot.
  static constexpr Index kSampleLines = 64;

 public:
  NORMKIT_INLINE explicit Columns(const Tile& tile) : tile_(tile) {}

  [[nodiscard]] NORMKIT_INLINE Index batch_size() const {
    return Batch<C>::kCapacity / tile_.bundle * tile_.bundle;
  }

  /// A second pass over long columns would miss the cache, so their pivots come from a sample.
  template <Statistic kStatistic>
  NORMKIT_INLINE void start(Batch<C>& batch) const {
    if (kStatistic != Statistic::moments || tile_.length < 8 * kSampleLines) return;
    const Index spacing = ((tile_.length / kSampleLines) - 1) | 1;
    sum_lines<kStatistic, false>(batch, {kSampleLines, batch.count, 0},
                                 spacing * tile_.operands[kX].element_stride);
    pool_bundles(batch);
    batch.make_frames();
    for (Index i = 0; i < batch.count; i += kStep) {
      const V mean =
          hn::Mul(load(&batch.sum[i]), splat(1 / static_cast<C>(kSampleLines * tile_.bundle)));
      store(hn::IfThenElseZero(hn::IsFinite(mean), mean), &batch.pivot[i]);
    }
  }

  template <Statistic kStatistic, bool kHasFrame>
  NORMKIT_INLINE void sum(Batch<C>& batch) const {
    const Index fold = can_fold(kX) ? kFold : 1;
    if constexpr (kHasFrame) repeat(batch.scale, batch.pivot, fold);
    sum_lines<kStatistic, kHasFrame>(batch, folded(batch, fold),
                                     fold * tile_.operands[kX].element_stride);
    for (Index half = fold / 2 * batch.count; half >= batch.count; half /= 2) {
      for (Index i = 0; i < half; ++i) {
        batch.sum[i] += batch.sum[half + i];
        batch.sum_of_squares[i] += batch.sum_of_squares[half + i];
      }
    }
    pool_bundles(batch);
  }

  NORMKIT_INLINE void apply(Batch<C>& batch, Form wanted) const {
    if (!wanted.is_bare() && (has_parameters_by_column() || stretches_parameters()))
      wanted.affine = Affine::widened;
    const auto apply_all = [&](auto form)
                               NORMKIT_INLINE_LAMBDA { apply_in<form()>(batch, wanted); };
    using enum Affine;
    if constexpr (kSavesCode) {
      with_form<T, Form{none, false}, checked(widened), buffered(any)>(wanted, apply_all);
    } else {
      with_form<T, Form{none, false}, Form{none, true}, Form{widened, true}, activated(widened),
                checked(widened), Form{constant, true}, checked(any), buffered(widened),
                buffered(any)>(wanted, apply_all);
    }
  }

  static constexpr auto kAlongLine = &TileOperand::group_stride;

 private:
  // Short lines that follow one another are taken kFold at a time, as one line of whole vectors in
  // which each group has kFold lanes.
  static constexpr Index kFold = 16;

  struct Lines {
    Index count;
    Index width;
    Index last_width;  ///< Of one more, shorter line.
  };

  using Widened = WidenedParameters<C, Batch<C>::kCapacity>;

  [[nodiscard]] NORMKIT_INLINE bool has_parameters_by_column() const {
    return tile_.parameters_ignore(&TileOperand::element_stride);
  }

  /// Whether each line has one weight and bias, and lines are short enough to spell them out.
  [[nodiscard]] NORMKIT_INLINE bool stretches_parameters() const {
    const auto is_plain = [&](int operand) {
      const Index stride = tile_.operands[operand].element_stride;
      return stride == 0 || stride == 1;
    };
    return tile_.groups <= Stretcher<C>::kMaxWidth && can_fold(kX) && can_fold(kY) &&
           tile_.parameters_ignore(kAlongLine) && is_plain(kWeight) && is_plain(kBias);
  }

  /// Spells out the weights and biases of the kFold lines from `line`.
  HWY_NOINLINE void stretch(const Stretcher<C>& stretcher, Index line, Widened& to) const {
    const LineParameters<T, Affine::any> from(tile_, {0, line, 0}, &TileOperand::element_stride);
    const Index width = tile_.groups;
    for_each_vector<C>(
        0, std::min(kFold, tile_.length - line), [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
          const auto [weight, bias] = from.at(i, extent);
          for (Index j = 0; j < width * kStep; j += kStep) {
            const auto lines = stretcher.at(j);
            to.set((i * width) + j,
                   {hn::TableLookupLanes(weight, lines), hn::TableLookupLanes(bias, lines)});
          }
        });
  }

  template <Form kForm>
  HWY_NOINLINE void apply_in(Batch<C>& batch, const Form& wanted) const {
    constexpr bool kIsWidened = kForm.affine == Affine::widened;
    const Writer writer(tile_, wanted);
    const Index fold =
        (kForm.affine == Affine::none || kIsWidened) && can_fold(kX) && can_fold(kY) ? kFold : 1;
    if constexpr (kForm.has_frame) {
      batch.make_frames();
      repeat(batch.scale, batch.pivot, fold);
    }
    repeat(batch.gain, batch.shift, fold);
    const Index first = batch.first;
    const bool stretches = kIsWidened && !has_parameters_by_column();
    Stretcher<C> stretcher;
    Widened widened;
    if (stretches) {
      stretcher.prepare(tile_.groups);
    } else if (kIsWidened) {
      widened.template fill<T>(tile_, {first, 0, 0}, kAlongLine, batch.count, fold);
    }

    const Lines lines = folded(batch, fold);
    const Index ahead = ceil_div<Index>(2048, lines.width * kSize) * fold * kSize;
    const Traffic traffic = {nullptr, ahead * tile_.operands[kX].element_stride,
                             ahead * tile_.operands[kY].element_stride, tile_.streams};
    const auto apply_lines = [&](Index begin, Index end, Index width) NORMKIT_INLINE_LAMBDA {
      with_line_kind_of<kForm, T>(width, [&](auto kind) NORMKIT_INLINE_LAMBDA {
        for (Index line = begin; line < end; ++line) {
          const Place place = {first, line * fold, 0};
          const auto write = [&](const auto& parameters) NORMKIT_INLINE_LAMBDA {
            writer.write<T, kForm, true, kind()>(
                place, width, traffic, parameters,
                [&](Index i) NORMKIT_INLINE_LAMBDA { return batch.transforms_from(i); });
          };
          if constexpr (kIsWidened) {
            if (stretches) stretch(stretcher, place.element, widened);
            write(widened);
          } else {
            write(LineParameters<T, kForm.affine>(writer.tile, place, kAlongLine));
          }
        }
      });
    };
    for (int last = 0; last < (lines.last_width > 0 ? 2 : 1); ++last) {
      apply_lines(last * lines.count, lines.count + last,
                  last == 0 ? lines.width : lines.last_width);
    }
  }

  /// Gives every column the sums of its whole bundle, after which they all fare alike.
  NORMKIT_INLINE void pool_bundles(Batch<C>& batch) const {
    const Index bundle = tile_.bundle;
    for (Index first = 0; bundle > 1 && first < batch.count; first += bundle) {
      CompensatedSum<C> sum;
      CompensatedSum<C> squares;
      for (Index i = first; i < first + bundle; ++i) {
        sum.add(batch.sum[i]);
        squares.add(batch.sum_of_squares[i]);
      }
      std::fill_n(&batch.sum[first], bundle, sum.total);
      std::fill_n(&batch.sum_of_squares[first], bundle, squares.total);
    }
  }

  [[nodiscard]] NORMKIT_INLINE bool can_fold(int operand) const {
    return tile_.has_fixed_width && tile_.operands[operand].element_stride == tile_.groups &&
           tile_.length >= 4 * kFold && tile_.groups * kFold <= Batch<C>::kCapacity;
  }

  [[nodiscard]] NORMKIT_INLINE Lines folded(const Batch<C>& batch, Index fold) const {
    return {tile_.length / fold, batch.count * fold, tile_.length % fold * batch.count};
  }

  NORMKIT_INLINE void repeat(typename Batch<C>::Lanes& a, typename Batch<C>::Lanes& b,
                             Index fold) const {
    for (Index filled = tile_.groups; filled < tile_.groups * fold; filled *= 2) {
      std::copy_n(a.begin(), filled, a.begin() + filled);
      std::copy_n(b.begin(), filled, b.begin() + filled);
    }
  }

  template <Statistic kStatistic, bool kHasFrame>
  HWY_NOINLINE void sum_lines(Batch<C>& batch, const Lines lines, const Index stride) const {
    using Sum = LaneSums<kStatistic, C>;
    constexpr bool kCentres = kStatistic == Statistic::moments;
    alignas(kMaxVectorBytes) typename Batch<C>::Lanes sum_excess;
    typename Batch<C>::Lanes squares_excess;
    for (auto* lanes : {&batch.sum, &batch.sum_of_squares, &sum_excess, &squares_excess}) {
      for (Index i = 0; i < lines.width; i += kStep) store(splat<C>(0), &(*lanes)[i]);
    }
    const auto add_lines = [&](const T* x, Index lines_at_once, Index width) NORMKIT_INLINE_LAMBDA {
      for_each_vector<C>(0, width, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        const V scale = load(&batch.scale[i]);
        const V pivot = load(&batch.pivot[i]);
        Sum chain;
#pragma GCC unroll 8
        for (Index line = 0; line < lines_at_once; ++line) {
          const T* const at = x + (line * stride) + i;
          if (i * kSize % kCacheLine == 0) prefetch(at, kChain * stride * kSize);
          V distance = in_frame<kHasFrame>(load(at, extent), scale, pivot);
          if constexpr (std::is_same_v<decltype(extent), Part>) {
            distance = hn::IfThenElseZero(first_lanes<C>(extent.count), distance);
          }
          chain.add(distance);
        }
        if constexpr (kCentres) add_to_lanes(chain.sum, &batch.sum[i], &sum_excess[i]);
        add_to_lanes(chain.sum_of_squares, &batch.sum_of_squares[i], &squares_excess[i]);
      });
    };
    const T* const x = tile_.operands[kX].at<T>(batch.first, 0);
    Index line = 0;
    for (; line + kChain <= lines.count; line += kChain) {
      add_lines(x + (line * stride), kChain, lines.width);
    }
    if (line < lines.count) add_lines(x + (line * stride), lines.count - line, lines.width);
    if (lines.last_width > 0) add_lines(x + (lines.count * stride), 1, lines.last_width);
  }

  static NORMKIT_INLINE void add_to_lanes(V term, C* total_lanes, C* excess_lanes) {
    V total = load(total_lanes);
    V excess = load(excess_lanes);
    add_compensated(term, total, excess);
    store(total, total_lanes);
    store(excess, excess_lanes);
  }

  const Tile& tile_;
};

template <class T>
constexpr TileKernel kColumnsOf = normalize_tile<T, Columns<T>>;

NORMKIT_SIMD_END

NORMKIT_DEFINE_KERNELS(TileKernel, kColumns, kColumnsOf);
