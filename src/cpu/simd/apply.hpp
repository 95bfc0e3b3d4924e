// The store of every operator: x̂ from a transform, then weight and bias.
#pragma once

#include "cpu/simd/batch.hpp"
#include "cpu/simd/parameters.hpp"
#include "cpu/simd/write_line.hpp"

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
HWY_NOINLINE __attribute__((cold)) V mend_given(const Tile& tile, Index first, Index element,
                                                Index share, V x, V weight, V bias, V y) {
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
HWY_NOINLINE __attribute__((cold)) V mend_underflow(double eps, V x, V scale, V gain, V weight,
                                                    V y) {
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

/// y for one vector of x. The steps that would change nothing in this form are left out.
template <Form kForm, class C>
NORMKIT_INLINE Vector<C> transform_lanes(Vector<C> x, const Transform<Vector<C>>& transform,
                                         const WeightAndBias<C>& parameters, Ending ending,
                                         const Owners& owners) {
  const auto [weight, bias] = parameters;
  const Vector<C> normalized =
      hn::MulAdd(in_frame<kForm.has_frame>(x, transform.scale, transform.pivot), transform.gain,
                 transform.shift);
  Vector<C> y = normalized;
  if constexpr (kForm.affine == Affine::weight) {
    y = hn::Mul(y, weight);
  } else if constexpr (kForm.affine != Affine::none) {
    y = hn::MulAdd(y, weight, bias);
  }
  if constexpr (kForm.ending != Ending::any) ending = kForm.ending;
  if (ending == Ending::none) return y;
  if (ending == Ending::silu) return silu<C>(y);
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
  const Ending ending;

  NORMKIT_INLINE Writer(const Tile& from, Ending wanted)
      : tile(from), original(&from), ending(wanted) {}

  /// Writes the `n` results of the line that starts at `place`. `transform_at(i)` gives the
  /// transforms for the vector at i, whose lanes belong to different groups if kCrossesGroups.
  template <class T, Form kForm, bool kCrossesGroups, LineKind kKind, class Parameters,
            class TransformAt>
  NORMKIT_INLINE void write(const Place& place, Index n, Traffic traffic,
                            const Parameters& parameters, const TransformAt& transform_at) const {
    const T* const x = tile.operands[kX].at<T>(place.group, place.element);
    traffic.input = x;
    // Rows without a frame have just been summed, and fetched their y then.
    constexpr Habits kHabits = {
        .fetches_output = kCrossesGroups || kForm.has_frame,
        .takes_halves = kHasHalves<T> && !kCrossesGroups && kForm.affine != Affine::any};
    write_line<kKind, kHabits>(
        tile.operands[kY].at<T>(place.group, place.element), n, traffic,
        [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
          const Owners owners = {original, place.group, kCrossesGroups ? i : 0,
                                 kCrossesGroups ? 1 : kMaxVectorBytes};
          return transform_lanes<kForm>(load(x + i, extent), transform_at(i),
                                        parameters.at(i, extent), ending, owners);
        });
  }
};

NORMKIT_SIMD_END
