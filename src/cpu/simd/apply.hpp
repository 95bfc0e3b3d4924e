// The store of every operator: x̂ from a transform, then weight and bias.
#pragma once

#include "cpu/simd/batch.hpp"
#include "cpu/simd/write_line.hpp"

NORMKIT_SIMD_BEGIN

/// What is known about weight and bias when a loop is compiled. All forms give the same bits.
enum class Affine {
  none,
  dense,  ///< The weight, and any bias, vary along the line and have x's type.
  any,    ///< Also the only one with `Extras`.
};

template <class T>
NORMKIT_INLINE Affine affine_of(const Tile& tile, Index TileOperand::* along_line) {
  const TileOperand& weight = tile.operands[kWeight];
  const TileOperand& bias = tile.operands[kBias];
  if (tile.extras.any()) return Affine::any;
  if (weight.data == nullptr && bias.data == nullptr) return Affine::none;
  const auto is_dense = [&](const TileOperand& operand) {
    return operand.data != nullptr && operand.dtype == kDTypeOf<T> && operand.*along_line == 1;
  };
  return is_dense(weight) && (bias.data == nullptr || is_dense(bias)) ? Affine::dense : Affine::any;
}

/// Where a line starts in its tile.
struct Place {
  Index group;
  Index element;
  Index run;
};

/// A weight or a bias along one line.
template <class T, Affine kAffine>
class Parameter {
  using C = Compute<T>;

 public:
  NORMKIT_INLINE Parameter(const TileOperand& operand, const Place& place, Index line_stride,
                           C absent)
      : constant_(splat(absent)) {
    if (kAffine == Affine::none || operand.data == nullptr) return;
    const bool is_native = kAffine == Affine::dense || operand.dtype == kDTypeOf<T>;
    const auto [group, element, run] = place;
    if (kAffine == Affine::any && line_stride == 0) {
      constant_ = splat<C>(is_native ? widen(*operand.at<T>(group, element, run))
                                     : *operand.at<float>(group, element, run));
    } else if (is_native) {
      native_ = operand.at<T>(group, element);
    } else {
      float32_ = operand.at<float>(group, element);
    }
  }

  template <bool kMayBeAbsent = true, class Extent>
  NORMKIT_INLINE Vector<C> at(Index i, Extent extent) const {
    if constexpr (kAffine == Affine::none) return constant_;
    if ((kAffine == Affine::dense && !kMayBeAbsent) || native_ != nullptr)
      return load(native_ + i, extent);
    if constexpr (kAffine == Affine::any && !std::is_same_v<T, float>) {
      if (float32_ != nullptr) return load_as<C>(float32_ + i, extent);
    }
    return constant_;
  }

 private:
  Vector<C> constant_;
  const T* native_ = nullptr;
  const float* float32_ = nullptr;
};

/// Recomputes the lanes of y that are not finite. Lane i belongs to the group `group + i * step`,
/// counted round the tile.
template <class V>
HWY_NOINLINE __attribute__((cold)) V mend_given(const Tile& tile, Index group, Index step, V x,
                                                V weight, V bias, V y) {
  using C = hn::TFromV<V>;
  std::array<std::array<C, kLanes<C>>, 4> lanes;
  auto& [xs, weights, biases, ys] = lanes;
  store(x, xs.data());
  store(weight, weights.data());
  store(bias, biases.data());
  store(y, ys.data());
  for (Index i = 0; i < kLanes<C>; ++i) {
    if (std::isfinite(ys[i])) continue;
    const Index own = (group + (i * step)) % tile.groups;
    ys[i] = static_cast<C>(normalize_carefully(xs[i], tile.given(kMean, own),
                                               tile.given(kVariance, own), tile.rule.eps,
                                               weights[i], biases[i]));
  }
  return load(ys.data());
}

/// Which groups the lanes of a vector belong to. Only given statistics can make x̂ overflow.
struct Owners {
  const Tile* given;  ///< Null unless the statistics are given.
  Index group;
  Index step;
};

/// y for one vector of x. Without `kHasFrame` the scale is 1, the pivot 0 and the statistics the
/// group's own, and the steps that would change nothing are left out.
template <Affine kAffine, bool kHasFrame, class V>
NORMKIT_INLINE V transform_lanes(V x, const Transform<V>& transform, V weight, V bias,
                                 const Extras& extras, const Owners& owners) {
  using C = hn::TFromV<V>;
  if (kAffine == Affine::any && extras.has_offset()) {
    const auto [head, tail] = extras.offset_as<C>();
    weight = hn::Add(hn::Add(weight, splat(head)), splat(tail));
  }
  const V normalized = hn::MulAdd(in_frame<kHasFrame>(x, transform.scale, transform.pivot),
                                  transform.gain, transform.shift);
  const V y = kAffine == Affine::none ? normalized : hn::MulAdd(normalized, weight, bias);
  if (kAffine == Affine::any && extras.has_silu) return silu<C>(y);
  if (!kHasFrame || owners.given == nullptr) return y;
  const hn::DFromV<V> d;
  const auto finite = hn::Le(hn::Abs(y), splat(std::numeric_limits<C>::max()));
  return HWY_LIKELY(hn::AllTrue(d, finite))
             ? y
             : mend_given(*owners.given, owners.group, owners.step, x, weight, bias, y);
}

NORMKIT_INLINE const Tile* if_given(const Tile& tile) {
  return tile.rule.statistic == Statistic::given ? &tile : nullptr;
}

/// Writes the `n` results of the line that starts at `place` and follows the stride
/// kAlongLine. `transform_at(i)` gives the transforms for the vector at i.
template <class T, Affine kAffine, bool kHasFrame, Index TileOperand::* kAlongLine, LineKind kKind,
          class TransformAt>
NORMKIT_INLINE void apply_line(const Tile& tile, const Tile* given, const Place& place, Index n,
                               Traffic traffic, const TransformAt& transform_at) {
  const auto& operands = tile.operands;
  const T* const x = operands[kX].at<T>(place.group, place.element);
  // Adding −0 changes nothing, not even the sign of a zero.
  const Parameter<T, kAffine> weight(operands[kWeight], place, operands[kWeight].*kAlongLine, 1);
  const Parameter<T, kAffine> bias(operands[kBias], place, operands[kBias].*kAlongLine, -0.0F);
  constexpr bool kCrossesGroups = kAlongLine == &TileOperand::group_stride;
  const Index step = kCrossesGroups ? 1 : 0;
  traffic.input = x;
  // Rows without a frame have just been summed, and fetched their y then.
  write_line<kKind, kCrossesGroups || kHasFrame>(
      operands[kY].at<T>(place.group, place.element), n, traffic,
      [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        return transform_lanes<kAffine, kHasFrame>(
            load(x + i, extent), transform_at(i), weight.template at<false>(i, extent),
            bias.at(i, extent), tile.extras, {given, place.group + (i * step), step});
      });
}

NORMKIT_SIMD_END
