// LRN. Input is widened into a buffer first, which pads the window with zeros and keeps the
// channels that an in-place call has already overwritten.
#include "cpu/kernels/powers.hpp"
#include "cpu/kernels/write_line.hpp"

NORMKIT_SIMD_BEGIN

template <class T>
class Lrn {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;
  static constexpr Index kSize = sizeof(T);
  static constexpr Index kChain = 16;

 public:
  /// Keeps the window's channels in a ring of lines.
  static void across_lines(const LrnProblem& problem, const LrnTile& tile) {
    // An odd number of cache lines keeps the taps in different cache sets.
    const Index pitch =
        round_up(tile.width, kStep) | (kMaxVectorBytes / static_cast<Index>(sizeof(C)));
    const Lrn lrn(problem, tile, pitch);
    const Index taps = problem.taps();
    C* const ring = lrn.buffer_;
    const auto fill = [&](Index channel, Index slot) NORMKIT_INLINE_LAMBDA {
      const bool exists = channel >= 0 && channel < tile.lines;
      lrn.fill(ring + (slot * pitch), exists ? channel : 0, 0, exists ? tile.width : 0, pitch);
    };
    for (Index slot = 0; slot + 1 < taps; ++slot) fill(slot - problem.below, slot);
    Index newest = taps - 1;
    Index centre = problem.below;
    for (Index channel = 0; channel < tile.lines; ++channel) {
      fill(channel + problem.above, newest);
      lrn.write(ring, ring + (centre * pitch), channel, 0, tile.width,
                (problem.above + 1) * tile.x.line_stride);
      newest = newest + 1 == taps ? 0 : newest + 1;
      centre = centre + 1 == taps ? 0 : centre + 1;
    }
    finish_writing(tile.streams);
  }

  /// Buffers a chunk of several lines at a time, so that loads never wait for the latest stores.
  static void along_lines(const LrnProblem& problem, const LrnTile& tile) {
    const Lrn lrn(problem, tile, tile.tap_stride);
    const Index below = problem.below * tile.tap_stride;
    const Index reach = tile.chunk + (problem.above * tile.tap_stride);
    const Index pitch = round_up(below + reach, kStep) + kStep;
    const Index batch = lrn.capacity_ / pitch;
    for (Index first = 0; first < tile.lines; first += batch) {
      const Index count = std::min(batch, tile.lines - first);
      for (Index start = 0; start < tile.width; start += tile.chunk) {
        for (Index i = 0; i < count; ++i) {
          C* const line = lrn.buffer_ + (i * pitch);
          if (start == 0) {
            lrn.fill(line, 0, 0, 0, below);
          } else {
            std::copy_n(line + tile.chunk, below, line);
          }
          lrn.fill(line + below, first + i, start, std::min(reach, tile.width - start), reach);
        }
        for (Index i = 0; i < count; ++i) {
          const C* const line = lrn.buffer_ + (i * pitch);
          lrn.write(line, line + below, first + i, start, std::min(tile.chunk, tile.width - start),
                    tile.chunk < tile.width ? tile.chunk : count * tile.x.line_stride);
        }
      }
    }
    finish_writing(tile.streams);
  }

 private:
  /// The buffer starts with room for one line of results.
  NORMKIT_INLINE Lrn(const LrnProblem& problem, const LrnTile& tile, Index tap_stride)
      : problem_(problem),
        tile_(tile),
        tap_stride_(tap_stride),
        write_plainly_(choose_loop(problem.constants<C>().power, problem.taps())),
        results_(reinterpret_cast<T*>(tile.buffer)),
        buffer_(reinterpret_cast<C*>(tile.buffer) + round_up(tile.chunk, kStep)),
        capacity_((tile.buffer_bytes / static_cast<Index>(sizeof(C))) -
                  round_up(tile.chunk, kStep)) {}

  static NORMKIT_INLINE T* at(const LrnTile::Side& side, Index line, Index element) {
    return static_cast<T*>(side.data) +
           ((line * side.line_stride) + (element * side.element_stride));
  }

  /// Widens `count` elements of x, and continues with zeros for at least `length` in all.
  NORMKIT_INLINE void fill(C* to, Index line, Index start, Index count, Index length) const {
    const T* const x = at(tile_.x, line, start);
    Index filled = round_up(count, kStep);
    if (tile_.x.element_stride == 1) {
      for_each_vector<C>(0, count, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        store(load(x + i, extent), to + i);
      });
    } else {
      for (Index i = 0; i < count; ++i) to[i] = widen(x[i * tile_.x.element_stride]);
      std::fill(to + count, to + filled, C{0});
    }
    for (; filled < length; filled += kStep) store(splat<C>(0), to + filled);
  }

  /// Writes `count` results, while fetching the input that lies `ahead` elements further on.
  NORMKIT_INLINE void write(const C* window, const C* centre, Index line, Index start, Index count,
                            Index ahead) const {
    T* const y = at(tile_.y, line, start);
    const bool scatters = tile_.y.element_stride != 1;
    T* const to = scatters ? results_ : y;
    const Traffic traffic = {at(tile_.x, line, start), ahead * kSize, tile_.y.line_stride * kSize,
                             tile_.streams && !scatters, /*aligns_stores=*/false};
    if (!(this->*write_plainly_)(window, centre, to, count, traffic))
      mend(window, centre, to, count);
    if (scatters) {
      for (Index i = 0; i < count; ++i) y[i * tile_.y.element_stride] = results_[i];
    }
  }

  using WritePlainly = bool (Lrn::*)(const C*, const C*, T*, Index, Traffic) const;

  /// The loop for a window is unrolled if it has one of the usual sizes.
  static NORMKIT_INLINE WritePlainly choose_loop(LrnPower power, Index taps) {
    const auto for_power = [&](auto constant) NORMKIT_INLINE_LAMBDA -> WritePlainly {
      if (taps == 3) return &Lrn::write_plainly<constant(), 3>;
      if (taps == 5) return &Lrn::write_plainly<constant(), 5>;
      return &Lrn::write_plainly<constant(), 0>;
    };
    using enum LrnPower;
    if (power == half) return for_power(std::integral_constant<LrnPower, half>());
    if (power == three_quarters)
      return for_power(std::integral_constant<LrnPower, three_quarters>());
    if (power == one) return for_power(std::integral_constant<LrnPower, one>());
    return for_power(std::integral_constant<LrnPower, other>());
  }

  /// Returns false if it has left wrong results for `mend`.
  template <LrnPower kPower, Index kTaps>
  bool write_plainly(const C* window, const C* centre, T* y, Index count,
                     const Traffic traffic) const {
    const LrnConstants<C> constants = problem_.constants<C>();
    const Index taps = kTaps != 0 ? kTaps : problem_.taps();
    const Index stride = tap_stride_;
    auto all_plain = first_lanes<C>(count);
    const auto value = [&](Index i, auto /*extent*/) NORMKIT_INLINE_LAMBDA {
      const V s = base(window + i, stride, taps, constants);
      all_plain = hn::And(all_plain, is_in_range(s, constants));
      return hn::Mul(load(centre + i), lrn_power<kPower>(s, constants));
    };
    with_line_kind<C>(count, kMaxShortLine<T>, [&](auto kind) NORMKIT_INLINE_LAMBDA {
      write_line<kind(), Habits{}>(y, count, traffic, value);
    });
    return hn::AllFalse(Tag<C>(), hn::AndNot(all_plain, first_lanes<C>(count)));
  }

  /// s = bias + alpha/size · Σx².
  static NORMKIT_INLINE V base(const C* window, Index stride, Index taps,
                               const LrnConstants<C>& constants) {
    const auto chain = [&](Index first) NORMKIT_INLINE_LAMBDA {
      const C* tap = window + (first * stride);
      V sum = hn::Mul(load(tap), load(tap));
#pragma GCC unroll 4
      for (Index left = std::min(kChain, taps - first) - 1; left > 0; --left) {
        tap += stride;
        sum = hn::MulAdd(load(tap), load(tap), sum);
      }
      return sum;
    };
    V squares = chain(0);
    V excess = splat<C>(0);
    for (Index first = kChain; first < taps; first += kChain)
      add_compensated(chain(first), squares, excess);
    return hn::MulAdd(squares, splat(constants.factor), splat(constants.bias));
  }

  HWY_NOINLINE void mend(const C* window, const C* centre, T* y, Index count) const {
    const LrnConstants<C>& constants = problem_.constants<C>();
    for_each_vector<C>(0, count, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const V s = base(window + i, tap_stride_, problem_.taps(), constants);
      const V x = load(centre + i);
      const auto plain = is_in_range(s, constants);
      // A blank region with no bias is common enough to skip the careful path.
      const auto settled = hn::Or(plain, hn::AndNot(hn::IsNaN(s), hn::Eq(x, splat<C>(0))));
      std::array<C, kStep> results;
      std::array<C, kStep> is_settled;
      store(hn::IfThenElse(plain, load(y + i, extent), x), results.data());
      store(hn::IfThenElseZero(settled, splat<C>(1)), is_settled.data());
      for (Index lane = 0; lane < kStep && !hn::AllTrue(Tag<C>(), settled); ++lane) {
        if (is_settled[lane] != 0) continue;
        const StridedTaps<C> taps = {window + i + lane, tap_stride_};
        results[lane] = static_cast<C>(
            lrn_carefully(centre[i + lane], problem_.taps(), taps, problem_.formula));
      }
      store(load(results.data()), y + i, extent);
    });
  }

  const LrnProblem& problem_;
  const LrnTile& tile_;
  Index tap_stride_;
  WritePlainly write_plainly_;
  T* results_;
  C* buffer_;
  Index capacity_;
};

template <class T>
constexpr LrnKernels kLrnOf = {Lrn<T>::across_lines, Lrn<T>::along_lines};

NORMKIT_SIMD_END

NORMKIT_DEFINE_KERNELS(LrnKernels, kLrn, kLrnOf);
