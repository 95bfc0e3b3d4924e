// The sums of contiguous rows, in an order that depends on their length alone.
#pragma once

#include "cpu/kernels/batch.hpp"
#include "cpu/kernels/write_line.hpp"

NORMKIT_SIMD_BEGIN

/// No sum adds more terms than this one after another.
inline constexpr Index kRowChain = 8;
template <class C>
inline constexpr Index kMaxChainedRow = kRowChain * kLanes<C>;

/// One level of `sum_each_vector`, which leaves the sums of `low` before those of `high`.
template <class C>
NORMKIT_INLINE Vector<C> add_neighbours(Vector<C> low, Vector<C> high,
                                        [[maybe_unused]] bool is_last) {
  [[maybe_unused]] const Tag<C> d;
#if HWY_TARGET == HWY_AVX2
  // Crossing the middle of a vector is slow, so the halves are kept apart until the last level.
  if (is_last)
    return hn::Add(hn::ConcatLowerLower(d, high, low), hn::ConcatUpperUpper(d, high, low));
  if constexpr (std::is_same_v<C, float>) {
    return hn::Add(Vector<C>{_mm256_shuffle_ps(low.raw, high.raw, 0x88)},
                   Vector<C>{_mm256_shuffle_ps(low.raw, high.raw, 0xDD)});
  } else {
    return hn::Add(hn::InterleaveLower(d, low, high), hn::InterleaveUpper(d, low, high));
  }
#elif HWY_TARGET == HWY_SCALAR
  return hn::Add(low, high);
#else
  return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
#endif
}

template <class C>
NORMKIT_INLINE void add_level(Vector<C>* vectors, Index pairs, bool is_last) {
#pragma GCC unroll 8
  for (Index i = 0; i < pairs; ++i)
    vectors[i] = add_neighbours<C>(vectors[2 * i], vectors[(2 * i) + 1], is_last);
}

/// The sums of each run of kCount lanes in kCount vectors, which are used up.
template <class C, Index kCount>
NORMKIT_INLINE Vector<C> sum_each_run(Vector<C>* vectors) {
#pragma GCC unroll 4
  for (Index pairs = kCount / 2; pairs > 0; pairs /= 2) add_level<C>(vectors, pairs, pairs == 1);
  return vectors[0];
}

/// Lane i of the result is the sum of the lanes of `vectors[i]`, added as a tree of neighbours.
/// The array has one entry to spare, and is used up.
template <class C>
NORMKIT_INLINE Vector<C> sum_each_vector(Vector<C>* vectors, Index count) {
  if (count == kLanes<C>) return sum_each_run<C, kLanes<C>>(vectors);
#pragma GCC unroll 4
  for (Index pairs = kLanes<C> / 2; pairs > 0; pairs /= 2) {
    vectors[count] = hn::Zero(Tag<C>());
    count = (count + 1) / 2;
    add_level<C>(vectors, std::min(count, pairs), pairs == 1);
  }
  return vectors[0];
}

/// Each element goes to a lane by its number, whatever its address.
template <class T, bool kHasFrame>
struct Row {
  using C = Compute<T>;
  static constexpr Index kStep = kLanes<C>;
  static constexpr Index kSize = sizeof(T);

  const T* x;
  Index n;
  const char* wanted;  ///< To be fetched during a first pass.
  C scale = 1;
  C pivot = 0;

  template <Statistic kStatistic, LineKind kKind>
  NORMKIT_INLINE LaneSums<kStatistic, C> sum() const {
    LaneSums<kStatistic, C> sums;
    if constexpr (kKind == LineKind::partial) {
      fetch(0);
      const Vector<C> lanes = distance(0, Part{n});
      sums.add(kHasFrame ? hn::IfThenElseZero(first_lanes<C>(n), lanes) : lanes);
    }
    if constexpr (kKind == LineKind::few_vectors) add_chain(sums, 0);
    if constexpr (kKind == LineKind::many_vectors) add_blocks(sums);
    return sums;
  }

 private:
  NORMKIT_INLINE void fetch(Index byte) const {
    if constexpr (!kHasFrame) prefetch(wanted, byte);
  }

  template <class Extent = Whole>
  NORMKIT_INLINE Vector<C> distance(Index i, Extent extent = {}) const {
    return in_frame<kHasFrame>(load(x + i, extent), splat(scale), splat(pivot));
  }

  template <class Sum>
  NORMKIT_INLINE void add_chain(Sum& sum, Index i) const {
    for (; i + kStep <= n; i += kStep) {
      fetch(i * kSize);
      sum.add(distance(i));
    }
    if (i < n)
      sum.add(hn::IfThenZeroElse(first_lanes<C>(kStep - (n % kStep)), distance(n - kStep)));
  }

  template <class Sum>
  NORMKIT_INLINE void add_two(Index i, Sum& a, Sum& b) const {
    if constexpr (kHasHalves<T>) {
      a.add(distance(i, Evens()));
      b.add(distance(i, Odds()));
    } else {
      a.add(distance(i));
      b.add(distance(i + kStep));
    }
  }

  /// Four chains side by side, over at least four vectors.
  template <class Sum>
  NORMKIT_INLINE Sum sum_block(Index i, Index end) const {
    Sum a;
    Sum b;
    Sum c;
    Sum d;
    do {  // NOLINT(*-avoid-do-while)
#pragma GCC unroll 4
      for (Index byte = 0; byte < 4 * kStep * kSize; byte += kCacheLine) fetch((i * kSize) + byte);
      add_two(i, a, b);
      add_two(i + (2 * kStep), c, d);
      i += 4 * kStep;
    } while (i < end);
    a.add(b);
    c.add(d);
    a.add(c);
    return a;
  }

  template <class Sum>
  NORMKIT_INLINE void add_blocks(Sum& total) const {
    constexpr Index kBlock = 4 * kRowChain * kStep;
    const Index blocked = n & -(4 * kStep);
    total = sum_block<Sum>(0, std::min(blocked, kBlock));
    Sum excess;
    for (Index i = kBlock; i < blocked; i += kBlock)
      total.add(sum_block<Sum>(i, std::min(blocked, i + kBlock)), excess);
    if (blocked == n) return;
    Sum rest;
    add_chain(rest, blocked);
    total.add(rest, excess);
  }
};

/// Lane i holds the sums of `row_at(i)`, for `count` rows.
template <Statistic kStatistic, LineKind kKind, class C, class RowAt>
NORMKIT_INLINE LaneSums<kStatistic, C> sum_each_row(Index count, const RowAt& row_at) {
  Vector<C> totals[kLanes<C> + 1];   // NOLINT(*-avoid-c-arrays): std::array drops the alignment.
  Vector<C> squares[kLanes<C> + 1];  // NOLINT(*-avoid-c-arrays)
  LaneSums<kStatistic, C> sums;
  for (Index i = 0; i < count; ++i) {
    const auto own = row_at(i).template sum<kStatistic, kKind>();
    if constexpr (kStatistic == Statistic::moments) totals[i] = own.sum;
    squares[i] = own.sum_of_squares;
  }
  if constexpr (kStatistic == Statistic::moments) sums.sum = sum_each_vector<C>(totals, count);
  sums.sum_of_squares = sum_each_vector<C>(squares, count);
  return sums;
}

NORMKIT_SIMD_END
