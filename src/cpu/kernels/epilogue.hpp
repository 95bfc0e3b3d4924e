// The store of every norm: x̂ from a transform, weight and bias, the activation, and y's own type.
#pragma once

#include "cpu/kernels/batch.hpp"
#include "cpu/kernels/parameters.hpp"
#include "cpu/kernels/vector_math.hpp"
#include "cpu/kernels/write_line.hpp"

NORMKIT_SIMD_BEGIN

/// Lane i of a vector belongs to the group `first + (element + i) / share`, counted round the tile.
struct Owners {
  const Tile* tile;
  Index first;
  Index element;
  Index share;
};

/// Recomputes the lanes of y that are not finite.
template <class V>
HWY_NOINLINE NORMKIT_ATTRIBUTE(cold)
V mend_given(const Tile& tile, Index first, Index element, Index share, V x, V weight, V bias,
             V y) {
  using C = hn::TFromV<V>;
  std::array<std::array<C, kLanes<C>>, 4> lanes;
  auto& [xs, weights, biases, ys] = lanes;
  store(x, xs.data());
  store(weight, weights.data());
  store(bias, biases.data());
  store(y, ys.data());
  for (Index i = 0; i < kLanes<C>; ++i) {
    if (std::isfinite(ys[i])) continue;
    const Index own = (first + ((element + i) / share)) % tile.groups;
    ys[i] = normalize_carefully(xs[i], tile.given(kMean, own), tile.given(kVariance, own),
                                tile.rule, weights[i], biases[i]);
  }
  return load(ys.data());
}

/// Recomputes the lanes of y whose weight brings back an x̂ that has underflowed.
template <class V>
HWY_NOINLINE NORMKIT_ATTRIBUTE(cold)
V mend_underflow(double eps, V x, V scale, V gain, V weight, V y) {
  using C = hn::TFromV<V>;
  std::array<std::array<C, kLanes<C>>, 5> lanes;
  auto& [xs, scales, gains, weights, ys] = lanes;
  store(x, xs.data());
  store(scale, scales.data());
  store(gain, gains.data());
  store(weight, weights.data());
  store(y, ys.data());
  for (Index i = 0; i < kLanes<C>; ++i) {
    const Transform<C> transform = {scales[i], 0, gains[i], 0};
    if (has_underflowed(xs[i], transform, weights[i]))
      ys[i] = weigh_carefully(xs[i], transform, weights[i], eps);
  }
  return load(ys.data());
}

/// The second half of a buffered form. A line's results are all here at once, so this is the place
/// for whatever needs more than one of them, such as their largest magnitude. `results` is whole
/// vectors.
template <class C>
HWY_NOINLINE void store_results(const Epilogue& epilogue, C* results, Index n, DType dtype, void* y,
                                bool streams) {
  with_activation(epilogue.activation, [&](auto chosen) NORMKIT_INLINE_LAMBDA {
    const auto slope = splat(epilogue.slope_as<C>());
    for (Index i = 0; i < n; i += kLanes<C>)
      store(VectorActivations<C>::template value<chosen()>(load(results + i), slope), results + i);
  });
  const auto write = [&]<class Y>(Y* to) NORMKIT_INLINE_LAMBDA {
    const auto value = [&](Index i, auto) NORMKIT_INLINE_LAMBDA { return load(results + i); };
    const Traffic traffic = {results, 0, 2048, streams};
    if (n > kMaxShortLine<Y>)
      return write_line<LineKind::many_vectors, Habits{}>(to, n, traffic, value);
    for_each_vector<C>(0, n, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      store(value(i, extent), to + i, extent);
    });
  };
  if constexpr (std::is_same_v<C, float>) {
    if (dtype == DType::float16) return write(static_cast<Float16*>(y));
    if (dtype == DType::bfloat16) return write(static_cast<BFloat16*>(y));
  }
  write(static_cast<C*>(y));
}

/// y for one vector of x, but for the activation of a buffered form. The steps that would change
/// nothing in this form are left out.
template <Form kForm, class C>
NORMKIT_INLINE Vector<C> transform_lanes(Vector<C> x, const Transform<Vector<C>>& transform,
                                         const WeightAndBias<C>& parameters, bool checks,
                                         const Owners& owners) {
  const auto [weight, bias] = parameters;
  const Vector<C> normalized =
      hn::MulAdd(in_frame<kForm.has_frame>(x, transform.scale, transform.pivot), transform.gain,
                 transform.shift);
  Vector<C> y = normalized;
  if constexpr (is_lone_weight(kForm.affine)) {
    y = hn::Mul(y, weight);
  } else if constexpr (kForm.affine != Affine::none) {
    y = hn::MulAdd(y, weight, bias);
  }
  static_assert(kForm.activation == Activation::none || !kForm.checks);
  if (!kForm.checks || !checks)
    return VectorActivations<C>::template value<kForm.activation>(y, splat<C>(0));
  if (kForm.affine != Affine::dense && owners.tile->rule.guards_underflow) {
    const auto is_tiny = hn::Lt(hn::Abs(normalized), splat(std::numeric_limits<C>::min()));
    if (HWY_LIKELY(hn::AllFalse(Tag<C>(), hn::AndNot(hn::Eq(x, splat<C>(0)), is_tiny)))) return y;
    return mend_underflow(owners.tile->rule.eps, x, transform.scale, transform.gain, weight, y);
  }
  const auto finite = hn::Le(hn::Abs(y), splat(std::numeric_limits<C>::max()));
  if (HWY_LIKELY(hn::AllTrue(Tag<C>(), finite))) return y;
  return mend_given(*owners.tile, owners.first, owners.element, owners.share, x, weight, bias, y);
}

/// A tile, for loops that write it.
struct Writer {
  const Tile tile;  ///< A copy, which no store can be taken to change.
  const Tile* const original;
  const bool checks;

  NORMKIT_INLINE Writer(const Tile& from, const Form& wanted)
      : tile(from), original(&from), checks(wanted.checks) {}

  /// Writes the `n` results of the line that starts at `place`. `transform_at(i)` gives the
  /// transforms for the vector at i, whose lanes belong to different groups if kCrossesGroups.
  template <class T, Form kForm, bool kCrossesGroups, LineKind kKind, class Parameters,
            class TransformAt>
  NORMKIT_INLINE void write(const Place& place, Index n, Traffic traffic,
                            const Parameters& parameters, const TransformAt& transform_at) const {
    const T* const x = tile.operands[kX].at<T>(place.group, place.element);
    traffic.input = x;
    const auto value = [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const Owners owners = {original, place.group, kCrossesGroups ? i : 0,
                             kCrossesGroups ? 1 : kMaxVectorBytes};
      return transform_lanes<kForm>(load(x + i, extent), transform_at(i), parameters.at(i, extent),
                                    checks, owners);
    };
    if constexpr (kForm.is_buffered) {
      using C = Compute<T>;
      const TileOperand& y = tile.operands[kY];
      constexpr Index kCapacity = 1024;
      alignas(kMaxVectorBytes) std::array<C, kCapacity + kLanes<C>> results;
      for (Index begin = 0; begin < n; begin += kCapacity) {
        const Index end = std::min(n, begin + kCapacity);
        for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
          prefetch(x + i, traffic.input_distance);
          store(value(i, extent), &results[i - begin]);
        });
        store_results(original->epilogue, results.data(), end - begin, y.dtype,
                      y.address(place.group, place.element) + (begin * size_of(y.dtype)),
                      traffic.streams);
      }
    } else {
      // Rows without a frame have just been summed, and fetched their y then.
      constexpr Habits kHabits = {
          .fetches_output = kCrossesGroups || kForm.has_frame,
          .takes_halves = kHasHalves<T> && !kCrossesGroups && kForm.affine != Affine::any};
      write_line<kKind, kHabits>(tile.operands[kY].at<T>(place.group, place.element), n, traffic,
                                 value);
    }
  }
};

/// A buffered form has one loop for lines of any length.
template <Form kForm, class T, class Function>
NORMKIT_INLINE void with_line_kind_of(Index n, const Function& function) {
  if constexpr (kForm.is_buffered) {
    function(std::integral_constant<LineKind, LineKind::many_vectors>());
  } else {
    with_line_kind<Compute<T>>(n, kMaxShortLine<T>, function);
  }
}

NORMKIT_SIMD_END
