// LRN. Input is widened into a buffer first, which pads the window with zeros and keeps the
// channels that an in-place call has already overwritten.
#pragma once

#include "cpu/simd/powers.hpp"
#include "cpu/simd/write_line.hpp"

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
    const Index pitch = round_up(tile.width, kStep);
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
  HWY_INLINE Lrn(const LrnProblem& problem, const LrnTile& tile, Index tap_stride)
      : problem_(problem),
        tile_(tile),
        tap_stride_(tap_stride),
        results_(reinterpret_cast<T*>(tile.buffer)),
        buffer_(reinterpret_cast<C*>(tile.buffer) + round_up(tile.chunk, kStep)),
        capacity_((tile.buffer_bytes / static_cast<Index>(sizeof(C))) -
                  round_up(tile.chunk, kStep)) {}

  static HWY_INLINE T* at(const LrnTile::Side& side, Index line, Index element) {
    return static_cast<T*>(side.data) +
           ((line * side.line_stride) + (element * side.element_stride));
  }

  /// Widens `count` elements of x, and continues with zeros for at least `length` in all.
  HWY_INLINE void fill(C* to, Index line, Index start, Index count, Index length) const {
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
  HWY_INLINE void write(const C* window, const C* centre, Index line, Index start, Index count,
                        Index ahead) const {
    T* const y = at(tile_.y, line, start);
    const bool scatters = tile_.y.element_stride != 1;
    T* const to = scatters ? results_ : y;
    const Traffic traffic = {at(tile_.x, line, start), ahead * kSize, tile_.y.line_stride * kSize,
                             tile_.streams && !scatters};
    switch (problem_.constants<C>().power) {
      case LrnPower::half:
        write_with<LrnPower::half>(window, centre, to, count, traffic);
        break;
      case LrnPower::three_quarters:
        write_with<LrnPower::three_quarters>(window, centre, to, count, traffic);
        break;
      case LrnPower::one:
        write_with<LrnPower::one>(window, centre, to, count, traffic);
        break;
      case LrnPower::other:
        write_with<LrnPower::other>(window, centre, to, count, traffic);
        break;
    }
    if (scatters) {
      for (Index i = 0; i < count; ++i) y[i * tile_.y.element_stride] = results_[i];
    }
  }

  template <LrnPower kPower>
  HWY_NOINLINE void write_with(const C* window, const C* centre, T* y, Index count,
                               const Traffic traffic) const {
    const LrnConstants<C> constants = problem_.constants<C>();
    const Index taps = problem_.taps();
    const Index stride = tap_stride_;
    write_line(y, count, traffic, [&](Index i, auto /*extent*/) NORMKIT_INLINE_LAMBDA {
      const V squares = taps <= kChain ? sum_squares(window + i, stride, taps)
                                       : sum_many_squares(window + i, stride, taps);
      const V s = hn::MulAdd(squares, splat(constants.factor), splat(constants.bias));
      const V x = load(centre + i);
      // Where x is 0, as in a blank region with no bias, any finite power serves.
      const auto too_small = hn::Lt(s, splat(constants.least));
      const auto plain = hn::AndNot(hn::AndNot(hn::Eq(x, splat<C>(0)), too_small),
                                    hn::Le(s, splat(constants.greatest)));
      const V result =
          hn::Mul(x, power<kPower>(hn::IfThenElse(too_small, splat<C>(1), s), constants));
      return HWY_LIKELY(hn::AllTrue(Tag<C>(), plain)) ? result
                                                      : mend(result, plain, window + i, centre + i);
    });
  }

  template <LrnPower kPower>
  static HWY_INLINE V power(V s, const LrnConstants<C>& constants) {
    if constexpr (kPower == LrnPower::half) return inverse_sqrt<C>(s);
    if constexpr (kPower == LrnPower::three_quarters) return inverse_three_quarters<C>(s);
    if constexpr (kPower == LrnPower::one) return hn::Div(splat<C>(1), s);
    if constexpr (kPower == LrnPower::other) return general_power<C>(s, constants);
  }

  static HWY_INLINE V sum_squares(const C* window, Index stride, Index taps) {
    V sum = splat<C>(0);
    const auto add = [&](Index tap) NORMKIT_INLINE_LAMBDA {
      const V value = load(window + (tap * stride));
      sum = hn::MulAdd(value, value, sum);
    };
#pragma GCC unroll 16
    for (Index tap = 0; tap < kChain; ++tap) {
      if (tap == taps) break;
      add(tap);
    }
    return sum;
  }

  static HWY_NOINLINE V sum_many_squares(const C* window, Index stride, Index taps) {
    V total = splat<C>(0);
    V excess = total;
    for (Index tap = 0; tap < taps; tap += kChain) {
      add_compensated(sum_squares(window + (tap * stride), stride, std::min(kChain, taps - tap)),
                      total, excess);
    }
    return total;
  }

  HWY_NOINLINE __attribute__((cold)) V mend(V result, hn::Mask<Tag<C>> plain, const C* window,
                                            const C* centre) const {
    std::array<C, kStep> lanes;
    std::array<C, kStep> is_plain;
    store(result, lanes.data());
    store(hn::IfThenElseZero(plain, splat<C>(1)), is_plain.data());
    for (Index i = 0; i < kStep; ++i) {
      if (is_plain[i] != 0) continue;
      lanes[i] = static_cast<C>(lrn_carefully(
          centre[i], problem_.taps(), StridedTaps<C>{window + i, tap_stride_}, problem_.formula));
    }
    return load(lanes.data());
  }

  const LrnProblem& problem_;
  const LrnTile& tile_;
  Index tap_stride_;
  T* results_;
  C* buffer_;
  Index capacity_;
};

NORMKIT_SIMD_END
