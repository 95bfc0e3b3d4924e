// The stages of block_kernels.hpp that lead to y and to its quantized values.
#pragma once

#include "cpu/block_kernels.hpp"
#include "cpu/kernels/elements.hpp"
#include "cpu/kernels/vector_math.hpp"

NORMKIT_SIMD_BEGIN

NORMKIT_INLINE void look_ahead(const std::array<Upcoming, 2>& upcoming, Index line, Index i) {
  const auto& [one, other] = upcoming;
  prefetch(one.data, (line * one.line_stride) + (i * one.stride));
  prefetch(other.data, (line * other.line_stride) + (i * other.stride));
}

/// Calls `visit(line, i, own)` for each vector of a block. `own(array)` has its groups' entries.
template <class C, class Visit>
NORMKIT_INLINE void for_each_with_groups(const BlockShape& shape, const Visit& visit) {
  const auto [lines, width, pitch, columns_are_groups, upcoming] = shape;
  for (Index line = 0; line < lines; ++line) {
    if (columns_are_groups) {
      for (Index i = 0; i < width; i += kLanes<C>) {
        look_ahead(upcoming, line, i);
        visit(line, i, [&](const C* array) NORMKIT_INLINE_LAMBDA { return load(array + i); });
      }
    } else {
      for (Index i = 0; i < width; i += kLanes<C>) {
        look_ahead(upcoming, line, i);
        visit(line, i, [&](const C* array) NORMKIT_INLINE_LAMBDA { return splat(array[line]); });
      }
    }
  }
}

template <class C, class Own>
NORMKIT_INLINE Vector<C> distance_from_pivot(Vector<C> s, const BlockGroups<C>& groups,
                                             const Own& own) {
  return hn::MulSub(s, own(groups.scale), own(groups.pivot));
}

template <class C, class Own>
NORMKIT_INLINE Vector<C> normalized_value(Vector<C> s, const BlockGroups<C>& groups,
                                          const Own& own) {
  return hn::MulAdd(distance_from_pivot<C>(s, groups, own), own(groups.gain), own(groups.shift));
}

/// Adds the lanes of `v` to as many float64 numbers.
template <class C>
NORMKIT_INLINE void add_lanes(Vector<C> v, Index count, double* to, Index stride) {
  std::array<C, kLanes<C>> lanes;
  store(v, lanes.data());
  if (stride != 1 || count < kLanes<C>) {
    for (Index i = 0; i < std::min(count, kLanes<C>); ++i) to[i * stride] += lanes[i];
    return;
  }
  for (Index i = 0; i < kLanes<C>; i += kLanes<double>)
    store(hn::Add(load(to + i), load_as<double>(lanes.data() + i, Whole())), to + i);
}

/// Sums the kCount vectors that `terms(line, i, own)` gives, along each line or else down each
/// column, and adds each sum to `totals` at the line's or the column's number times `stride`.
template <class C, std::size_t kCount, class Terms>
NORMKIT_INLINE void sum_block(const BlockShape& shape, bool sums_columns, double* const* totals,
                              Index stride, const Terms& terms) {
  // Values that repeat round the same way at each step, so only this many are added in a row.
  constexpr Index kChain = 8;
  const Tag<C> d;
  const Index width = shape.width;
  const std::array upcoming = shape.upcoming;
  const Index steps = sums_columns ? shape.lines : ceil_div(width, kLanes<C>);
  const Index count = sums_columns ? ceil_div(width, kLanes<C>) : shape.lines;
  for (Index number = 0; number < count; ++number) {
    // The constructor of std::array would lack the target's attributes, which GCC needs for NEON.
    Vector<C> total[kCount];  // NOLINT(*-avoid-c-arrays)
    Vector<C> chain[kCount];  // NOLINT(*-avoid-c-arrays)
    for (std::size_t k = 0; k < kCount; ++k) total[k] = chain[k] = hn::Zero(d);
    const auto walk = [&](const auto& term_at) NORMKIT_INLINE_LAMBDA {
      for (Index first = 0; first < steps; first += kChain) {
        for (Index step = first; step < std::min(first + kChain, steps); ++step) {
          const std::array<Vector<C>, kCount> term = term_at(step);
#pragma GCC unroll 3
          for (std::size_t k = 0; k < kCount; ++k) chain[k] = hn::Add(chain[k], term[k]);
        }
        // What the total can't hold starts the next chain.
#pragma GCC unroll 3
        for (std::size_t k = 0; k < kCount; ++k) {
          const Vector<C> next = hn::Add(total[k], chain[k]);
          chain[k] = hn::Sub(chain[k], hn::Sub(next, total[k]));
          total[k] = next;
        }
      }
    };
    if (sums_columns) {
      const Index i = number * kLanes<C>;
      walk([&](Index line) NORMKIT_INLINE_LAMBDA {
        look_ahead(upcoming, line, i);
        return terms(line, i,
                     [&](const C* array) NORMKIT_INLINE_LAMBDA { return load(array + i); });
      });
      for (std::size_t k = 0; k < kCount && totals[k] != nullptr; ++k)
        add_lanes<C>(total[k], width - i, totals[k] + (i * stride), stride);
      continue;
    }
    walk([&](Index step) NORMKIT_INLINE_LAMBDA {
      const Index i = step * kLanes<C>;
      look_ahead(upcoming, number, i);
      auto term = terms(number, i,
                        [&](const C* array) NORMKIT_INLINE_LAMBDA { return splat(array[number]); });
      if (i + kLanes<C> > width) [[unlikely]] {
        for (Vector<C>& lanes : term) lanes = hn::IfThenElseZero(first_lanes<C>(width - i), lanes);
      }
      return term;
    });
    for (std::size_t k = 0; k < kCount && totals[k] != nullptr; ++k)
      totals[k][number * stride] += hn::GetLane(hn::SumOfLanes(d, total[k]));
  }
}

template <class C>
struct ResultStages {
  using V = Vector<C>;
  using Input = Buffered<C>;
  static constexpr bool kIsNarrow = std::is_same_v<C, float>;

  template <class T>
  static void read_as(const BlockShape& shape, const Strided& from, C* to) {
    const auto [lines, width, pitch, unused, upcoming] = shape;
    const Index stride = from.stride;
    const auto value = [](T element)
                           NORMKIT_INLINE_LAMBDA { return static_cast<C>(widen(element)); };
    for (Index line = 0; line < lines; ++line, to += pitch) {
      const T* const own = static_cast<const T*>(from.data) + (line * from.line_stride);
      if constexpr (std::is_same_v<Compute<T>, C>) {
        if (stride == 1) {
          for_each_vector<C>(0, width, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
            store(load(own + i, extent), to + i);
          });
          continue;
        }
      }
      if (stride == 0) {
        const V all = splat(value(own[0]));
        for (Index i = 0; i < width; i += kLanes<C>) store(all, to + i);
      } else {
        for (Index i = 0; i < width; ++i) to[i] = value(own[i * stride]);
      }
      for (Index i = width; i % kLanes<C> != 0; ++i) to[i] = 0;
    }
  }

  static void read(const BlockShape& shape, const Strided& from, C* to) {
    constexpr ByType<decltype(&read)> kReaders = {read_as<Float16>, read_as<BFloat16>,
                                                  read_as<float>, read_as<double>};
    kReaders[from.dtype](shape, from, to);
  }

  template <class T>
  static void write_as(const BlockShape& shape, Input from, const Strided& to) {
    const auto [lines, width, pitch, unused, upcoming] = shape;
    for (Index line = 0; line < lines; ++line) {
      const C* const values = from.line(line);
      T* const own = static_cast<T*>(to.data) + (line * to.line_stride);
      if constexpr (std::is_same_v<Compute<T>, C>) {
        if (to.stride == 1) {
          for_each_vector<C>(0, width, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
            store(load(values + i), own + i, extent);
          });
          continue;
        }
      }
      for (Index i = 0; i < width; ++i)
        own[i * to.stride] = narrow_number<T>(static_cast<Compute<T>>(values[i]));
    }
  }

  static void write(const BlockShape& shape, Input from, const Strided& to) {
    constexpr ByType<decltype(&write)> kWriters = {write_as<Float16>, write_as<BFloat16>,
                                                   write_as<float>, write_as<double>};
    kWriters[to.dtype](shape, from, to);
  }

  template <class Change>
  static NORMKIT_INLINE void change_each(const BlockShape& shape, C* values, const Change& change) {
    const auto [lines, width, pitch, unused, upcoming] = shape;
    for (Index line = 0; line < lines; ++line) {
      for (Index i = 0, at = line * pitch; i < width; i += kLanes<C>, at += kLanes<C>) {
        look_ahead(upcoming, line, i);
        store(change(load(values + at), at), values + at);
      }
    }
  }

  static void round([[maybe_unused]] const BlockShape& shape, [[maybe_unused]] C* values,
                    [[maybe_unused]] DType dtype) {
    if constexpr (kIsNarrow) {
      const auto through = [&]<class T>(T) NORMKIT_INLINE_LAMBDA {
        change_each(shape, values, [](V v, Index) NORMKIT_INLINE_LAMBDA {
          return widen_lanes<T>(narrow_lanes<T>(v));
        });
      };
      if (dtype == DType::float16) through(Float16());
      if (dtype == DType::bfloat16) through(BFloat16());
    }
  }

  static void activate(const BlockShape& shape, C* values, const Epilogue& form, C* slopes) {
    if (form.has_offset()) {
      const auto [head, tail] = form.offset_as<C>();
      change_each(shape, values,
                  [head = splat(head), tail = splat(tail)](V v, Index)
                      NORMKIT_INLINE_LAMBDA { return hn::Add(hn::Add(v, head), tail); });
    }
    const V slope = splat(form.slope_as<C>());
    with_activation(form.activation, [&](auto chosen) NORMKIT_INLINE_LAMBDA {
      using Functions = VectorActivations<C>;
      if (slopes != nullptr) {
        change_each(shape, slopes, [&](V, Index i) NORMKIT_INLINE_LAMBDA {
          return Functions::template slope<chosen()>(load(values + i), slope);
        });
      }
      change_each(shape, values, [&](V v, Index) NORMKIT_INLINE_LAMBDA {
        // The quick SiLU is within the bound of a y, but a gate must be right against its own
        // value.
        if constexpr (chosen() == Activation::silu) {
          const V floor = splat(kLeastExponent<C>);
          return hn::Mul(hn::IfThenElse(hn::Lt(v, floor), floor, v),
                         Functions::template value<Activation::sigmoid>(v, slope));
        } else {
          return Functions::template value<chosen()>(v, slope);
        }
      });
    });
  }

  static bool multiply(const BlockShape& shape, Input a, Input b, Input c, C* out) {
    const Tag<C> d;
    const auto [lines, width, pitch, unused, upcoming] = shape;
    auto has_underflowed = hn::FirstN(d, 0);
    for (Index line = 0; line < lines; ++line, out += pitch) {
      const C* const first = a.line(line);
      const C* const second = b.line(line);
      if (c.data != nullptr) {
        const C* const term = c.line(line);
        for (Index i = 0; i < width; i += kLanes<C>)
          store(hn::MulAdd(load(first + i), load(second + i), load(term + i)), out + i);
        continue;
      }
      for (Index i = 0; i < width; i += kLanes<C>) {
        const V one = load(first + i);
        const V other = load(second + i);
        const V product = hn::Mul(one, other);
        const auto is_tiny = hn::Lt(hn::Abs(product), splat(std::numeric_limits<C>::min()));
        const auto has_zero = hn::Or(hn::Eq(one, hn::Zero(d)), hn::Eq(other, hn::Zero(d)));
        has_underflowed = hn::Or(has_underflowed, hn::AndNot(has_zero, is_tiny));
        store(product, out + i);
      }
    }
    return !hn::AllFalse(d, has_underflowed);
  }

  static void sum_moments(const BlockShape& shape, Input s, const BlockGroups<C>& all, bool is_l1) {
    const BlockGroups<C> groups = all;
    sum_block<C, 2>(shape, shape.columns_are_groups, groups.totals.data(), 1,
                    [&](Index line, Index i, const auto& own) NORMKIT_INLINE_LAMBDA {
                      const V d = distance_from_pivot<C>(load(s.line(line) + i), groups, own);
                      return std::array{d, is_l1 ? hn::Abs(d) : hn::Mul(d, d)};
                    });
  }

  static void normalize(const BlockShape& shape, Input s, const BlockGroups<C>& all,
                        C* normalized) {
    const BlockGroups<C> groups = all;
    const Index pitch = shape.pitch;
    for_each_with_groups<C>(shape, [&](Index line, Index i, const auto& own) NORMKIT_INLINE_LAMBDA {
      store(normalized_value<C>(load(s.line(line) + i), groups, own),
            normalized + (line * pitch) + i);
    });
  }

  static bool modulate(const BlockShape& shape, Input s, const BlockGroups<C>& all,
                       const Modulation<C>& given, bool centres, C* __restrict z) {
    const Tag<C> d;
    const BlockGroups<C> groups = all;
    const Modulation<C> by = given;
    const Index pitch = shape.pitch;
    const V least = splat(std::numeric_limits<C>::min());
    // As integers, magnitudes keep their order, and a NaN is the largest.
    const hn::RebindToSigned<Tag<C>> di;
    auto largest = hn::Zero(di);
    auto may_have_lost = hn::FirstN(d, 0);
    for_each_with_groups<C>(shape, [&](Index line, Index i, const auto& own) NORMKIT_INLINE_LAMBDA {
      const V value = load(s.line(line) + i);
      const V weight = load(by.weight.line(line) + i);
      const V scale = load(by.scale.line(line) + i);
      const V normalized = normalized_value<C>(value, groups, own);
      const V n = hn::MulAdd(normalized, weight, load(by.bias.line(line) + i));
      const V result = hn::MulAdd(n, scale, load(by.shift.line(line) + i));
      store(result, z + (line * pitch) + i);
      largest = hn::Max(largest, hn::BitCast(di, hn::Abs(result)));
      const auto is_tiny = hn::Lt(hn::Min(hn::Abs(normalized), hn::Abs(n)), least);
      if (hn::AllFalse(d, is_tiny)) [[likely]]
        return;
      const auto magnifies = hn::Gt(hn::Max(hn::Abs(scale), hn::Abs(hn::Mul(weight, scale))),
                                    splat<C>(kMaxHarmlessWeight));
      const auto counts = centres ? is_tiny : hn::AndNot(hn::Eq(value, hn::Zero(d)), is_tiny);
      may_have_lost = hn::Or(may_have_lost, hn::And(counts, magnifies));
    });
    return !std::isfinite(std::bit_cast<C>(hn::GetLane(hn::MaxOfLanes(di, largest)))) ||
           !hn::AllFalse(d, may_have_lost);
  }

  static void rotate(C* line, const C* cos, const C* sin, Index pairs, bool is_interleaved,
                     C direction) {
    const Tag<C> d;
    const auto turn = [&](Index i, V& a, V& b) NORMKIT_INLINE_LAMBDA {
      const V cosine = load(cos + i);
      const V sine = hn::Mul(load(sin + i), splat(direction));
      const V first = hn::MulSub(a, cosine, hn::Mul(b, sine));
      b = hn::MulAdd(b, cosine, hn::Mul(a, sine));
      a = first;
    };
    for_each_vector<C>(0, pairs, [&]<class Extent>(Index i, Extent extent) NORMKIT_INLINE_LAMBDA {
      V a;
      V b;
      if (!is_interleaved) {
        a = load(line + i, extent);
        b = load(line + pairs + i, extent);
        turn(i, a, b);
        store(a, line + i, extent);
        store(b, line + pairs + i, extent);
        return;
      }
      std::array<C, 2 * kLanes<C>> rest{};
      constexpr bool kIsWhole = std::is_same_v<Extent, Whole>;
      C* const both = kIsWhole ? line + (2 * i) : rest.data();
      if (!kIsWhole) std::copy(line + (2 * i), line + (2 * pairs), both);
      hn::LoadInterleaved2(d, both, a, b);
      turn(i, a, b);
      hn::StoreInterleaved2(a, b, d, both);
      if (!kIsWhole) std::copy_n(both, 2 * (pairs - i), line + (2 * i));
    });
  }

  static C largest_magnitude(const C* values, Index count) {
    const hn::RebindToSigned<Tag<C>> di;
    auto largest = hn::Zero(di);
    for_each_vector<C>(0, count, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      largest = hn::Max(largest, hn::BitCast(di, hn::Abs(load(values + i, extent))));
    });
    return std::bit_cast<C>(hn::GetLane(hn::MaxOfLanes(di, largest)));
  }

  /// As `quantized` of core/quantizing.hpp.
  static void quantize(const C* values, Index count, float divisor, DType dtype, std::uint8_t* to) {
    const QuantizedFormat format = format_of_values(dtype);
    Index i = 0;
    if constexpr (kIsNarrow) {
      const Tag<C> d;
      const hn::RebindToSigned<Tag<C>> di;
      const auto of = [&](int number) NORMKIT_INLINE_LAMBDA { return hn::Set(di, number); };
      const int dropped = 23 - format.mantissa_bits;
      for (; divisor != 0 && i + kLanes<C> <= count; i += kLanes<C>) {
        const V value = hn::Div(load(values + i), splat(divisor));
        const V magnitude = hn::Min(hn::Abs(value), splat(format.largest));
        auto code =
            hn::BitCast(di, hn::Add(hn::CopySignToAbs(magnitude, value), splat(kRounder<C>)));
        if (format.mantissa_bits != 0) {
          const auto exponent = hn::Max(hn::And(hn::BitCast(di, magnitude), of(0x7F800000)),
                                        of(format.least_exponent << 23));
          const auto unit = hn::Add(exponent, of(dropped << 23));
          const auto steps = hn::BitCast(di, hn::Add(magnitude, hn::BitCast(d, unit)));
          const auto below =
              hn::ShiftRightSame(hn::Sub(exponent, of(format.least_exponent << 23)), dropped);
          code = hn::Or(hn::Add(steps, below),
                        hn::And(hn::ShiftRight<24>(hn::BitCast(di, value)), of(0x80)));
        }
        code = hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), of(format.nan), code);
        const hn::Rebind<std::uint8_t, Tag<C>> d8;
        hn::StoreU(hn::TruncateTo(d8, hn::BitCast(hn::RebindToUnsigned<Tag<C>>(), code)), d8,
                   to + i);
      }
    }
    for (; i < count; ++i) to[i] = quantized(quotient(values[i], divisor), format);
  }
};

NORMKIT_SIMD_END
