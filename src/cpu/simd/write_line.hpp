// The one loop that writes results: aligned stores, ragged ends, prefetching and streaming.
#pragma once

#include "cpu/simd/elements.hpp"

NORMKIT_SIMD_BEGIN

/// How a line meets memory.
struct Traffic {
  const void* next_input;  ///< With `input_distance` bytes added, what will be read next.
  Index input_distance;
  Index output_distance;  ///< Bytes from this line of y to one written soon.
  bool streams;
};

/// Sets y[i] onwards to `value(i, extent)`. The value may read y's own elements.
template <class T, class Value>
HWY_INLINE void write_line(T* y, Index n, const Traffic& traffic, const Value& value) {
  using C = Compute<T>;
  constexpr Index kStep = kLanes<C>;
  constexpr Index kSize = sizeof(T);
  constexpr Index kPerCacheLine = kCacheLine / kSize;
  const auto look_ahead = [&](Index i) NORMKIT_INLINE_LAMBDA {
    prefetch(traffic.next_input, traffic.input_distance + (i * kSize));
  };
  const auto write = [&](Index i, auto extent)
                         NORMKIT_INLINE_LAMBDA { store(value(i, extent), y + i, extent); };
  if (n < kStep) {
    write(0, Part{n});
    return;
  }

  const auto to_boundary =
      static_cast<Index>((0 - reinterpret_cast<std::uintptr_t>(y)) % kCacheLine) / kSize;
  const bool is_long = n >= 8 * kPerCacheLine;
  if constexpr (kIsAvx) {
    // Only whole cache lines are streamed; a line shared with a neighbour is written as usual.
    if (traffic.streams && (is_long || (to_boundary == 0 && n % kPerCacheLine == 0))) {
      Index i = to_boundary;
      for_each_vector<C>(0, i, write);
      for (; i + kPerCacheLine <= n; i += kPerCacheLine) {
        look_ahead(i);
        for (Index j = 0; j < kPerCacheLine; j += kStep) {
          hn::Stream(narrow_lanes<T>(value(i + j, Whole())), StoredTag<T>(), stored(y + i + j));
        }
      }
      if (i < n) {
        look_ahead(i);
        prefetch(y + i, traffic.output_distance);
        for_each_vector<C>(i, n, write);
      }
      return;
    }
  }

  // The ends overlap the middle, so they are computed before anything is overwritten.
  const Vector<C> head = value(0, Whole());
  const Vector<C> tail = value(n - kStep, Whole());
  look_ahead(0);
  Index i = is_long ? ((to_boundary + kStep - 1) % kStep) + 1 : kStep;
  for (; i + kPerCacheLine < n; i += kPerCacheLine) {
    look_ahead(i);
    for (Index j = 0; j < kPerCacheLine; j += kStep) write(i + j, Whole());
  }
  look_ahead(i);
  if constexpr (kStep < kPerCacheLine) {
    for (; i + kStep < n; i += kStep) write(i, Whole());
  }
  store(head, y);
  store(tail, y + n - kStep);
}

/// Streamed stores must be ordered before another thread reads them.
HWY_INLINE void finish_writing(bool streams) {
  if (streams) hwy::FlushStream();
}

NORMKIT_SIMD_END
