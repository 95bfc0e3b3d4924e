// The one loop that writes results: aligned stores, ragged ends, prefetching and streaming.
#pragma once

#include "cpu/kernels/elements.hpp"

// Outside the unnamed namespace, as `Form` is.
namespace normkit::cpu {

struct Habits {
  bool fetches_output = true;
  bool takes_halves = false;  ///< The values may be asked for as `Evens` and `Odds`.
};

}  // namespace normkit::cpu

NORMKIT_SIMD_BEGIN

/// How a line meets memory.
struct Traffic {
  const void* input;
  Index input_distance;   ///< Bytes from `input` to what will be read next.
  Index output_distance;  ///< Bytes from this line of y to one written soon.
  bool streams;
  /// Worth it unless that misaligns many more loads.
  bool aligns_stores = true;
};

/// Short lines can't afford the tests and set-up of long ones, so each kind has its own loop.
enum class LineKind : std::uint8_t { partial, few_vectors, many_vectors };

template <class T>
inline constexpr Index kMaxShortLine = (8 * kCacheLine / static_cast<Index>(sizeof(T))) - 1;

template <class C, class Function>
NORMKIT_INLINE void with_line_kind(Index n, Index max_short, const Function& function) {
  if (n < kLanes<C>) {
    function(std::integral_constant<LineKind, LineKind::partial>());
  } else if (n <= max_short) {
    function(std::integral_constant<LineKind, LineKind::few_vectors>());
  } else {
    function(std::integral_constant<LineKind, LineKind::many_vectors>());
  }
}

/// Sets y[i] onwards to `value(i, extent)`. The value may read y's own elements.
template <LineKind kKind, Habits kHabits, class T, class Value>
NORMKIT_INLINE void write_line(T* y, Index n, const Traffic& traffic, const Value& value) {
  using C = Compute<T>;
  constexpr Index kStep = kLanes<C>;
  constexpr Index kSize = sizeof(T);
  constexpr Index kPerCacheLine = kCacheLine / kSize;
  const char* const next_input = displaced(traffic.input, traffic.input_distance);
  const char* const next_output = displaced(y, traffic.output_distance);
  const auto write = [&](Index i, auto extent)
                         NORMKIT_INLINE_LAMBDA { store(value(i, extent), y + i, extent); };
  const auto look_ahead = [&](Index i) NORMKIT_INLINE_LAMBDA {
    prefetch(next_input, i * kSize);
    if constexpr (kHabits.fetches_output) prefetch(next_output, i * kSize);
  };
  // Writes a constant number of elements, by `put(vector, its tag, where)`.
  const auto write_many = [&](Index i, auto count, const auto& put) NORMKIT_INLINE_LAMBDA {
    constexpr Index kCount = count();
    constexpr Index kAtOnce = kHabits.takes_halves ? 2 * kStep : kStep;
#pragma GCC unroll 4
    for (Index k = 0; k < kCount; k += kAtOnce) {
      const Index j = i + k;
      if constexpr (kHabits.takes_halves) {
        const auto both = narrow_halves(value(j, Evens()), value(j, Odds()));
        put(both, hn::DFromV<decltype(both)>(), stored(y + j));
      } else {
        put(narrow_lanes<T>(value(j, Whole())), StoredTag<T>(), stored(y + j));
      }
    }
  };
  if constexpr (kKind == LineKind::partial) {
    look_ahead(0);
    write(0, Part{n});
    return;
  }

  const auto to_boundary =
      static_cast<Index>((0 - reinterpret_cast<std::uintptr_t>(y)) % kCacheLine) / kSize;
  if constexpr (kIsAvx && kKind == LineKind::many_vectors) {
    // Only whole cache lines are streamed; a line shared with a neighbour is written as usual.
    if (traffic.streams) {
      Index i = to_boundary;
      for_each_vector<C>(0, i, write);
      for (; i + kPerCacheLine <= n; i += kPerCacheLine) {
        prefetch(next_input, i * kSize);
        write_many(i, std::integral_constant<Index, kPerCacheLine>(),
                   [](auto v, auto d, auto* to) NORMKIT_INLINE_LAMBDA { hn::Stream(v, d, to); });
      }
      if (i < n) {
        prefetch(next_input, i * kSize);
        prefetch(next_output, i * kSize);
        for_each_vector<C>(i, n, write);
      }
      return;
    }
  }

  // The ends overlap the middle, so they are computed before anything is overwritten.
  const Index last = n - kStep;
  const Vector<C> tail = value(last, Whole());
  Index i = 0;
  const auto write_while_possible = [&](auto at_once) NORMKIT_INLINE_LAMBDA {
    constexpr Index kCount = at_once();
    for (const Index end = n - kCount; i < end; i += kCount) {
#pragma GCC unroll 4
      for (Index j = 0; j < kCount; j += kPerCacheLine) look_ahead(i + j);
      write_many(i, at_once,
                 [](auto v, auto d, auto* to) NORMKIT_INLINE_LAMBDA { hn::StoreU(v, d, to); });
    }
  };
  if constexpr (kKind == LineKind::many_vectors) {
    const Vector<C> head = value(0, Whole());
    i = traffic.aligns_stores ? ((to_boundary + kStep - 1) % kStep) + 1 : kStep;
    look_ahead(0);
    write_while_possible(
        std::integral_constant<Index, std::clamp(kPerCacheLine, 2 * kStep, 4 * kStep)>());
    store(head, y);
  } else if constexpr (kIsAvx) {
    write_while_possible(std::integral_constant<Index, 2 * kStep>());
  }
  for (; i < last; i += kStep) {
    look_ahead(i);
    write(i, Whole());
  }
  look_ahead(last);
  store(tail, y + last);
}

/// Streamed stores must be ordered before another thread reads them.
NORMKIT_INLINE void finish_writing(bool streams) {
  if (streams) hwy::FlushStream();
}

NORMKIT_SIMD_END
