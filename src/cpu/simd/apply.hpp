// The store of every operator: x̂ from a transform, then weight and bias.
#pragma once

#include "cpu/simd/write_line.hpp"

NORMKIT_SIMD_BEGIN

/// What is known about weight and bias when a loop is compiled. All forms give the same bits.
enum class Affine {
  none,
  dense,  ///< Both vary along the line and have x's type.
  any,
};

template <class T>
HWY_INLINE Affine affine_of(const Tile& tile, Index TileOperand::* along_line) {
  const TileOperand& weight = tile.operands[kWeight];
  const TileOperand& bias = tile.operands[kBias];
  if (weight.data == nullptr && bias.data == nullptr) return Affine::none;
  const auto is_dense = [&](const TileOperand& operand) {
    return operand.data != nullptr && operand.dtype == kDTypeOf<T> && operand.*along_line == 1;
  };
  return is_dense(weight) && is_dense(bias) ? Affine::dense : Affine::any;
}

/// A weight or a bias along one line.
template <class T, Affine kAffine>
class Parameter {
  using C = Compute<T>;

 public:
  HWY_INLINE Parameter(const TileOperand& operand, Index group, Index element, Index line_stride,
                       C absent)
      : constant_(splat(absent)) {
    if (kAffine == Affine::none || (kAffine == Affine::any && operand.data == nullptr)) return;
    const bool is_native = kAffine == Affine::dense || operand.dtype == kDTypeOf<T>;
    if (kAffine == Affine::any && line_stride == 0) {
      constant_ = splat<C>(is_native ? widen(*operand.at<T>(group, element))
                                     : *operand.at<float>(group, element));
    } else if (is_native) {
      native_ = operand.at<T>(group, element);
    } else {
      float32_ = operand.at<float>(group, element);
    }
  }

  template <class Extent>
  HWY_INLINE Vector<C> at(Index i, Extent extent) const {
    if constexpr (kAffine == Affine::none) return constant_;
    if (kAffine == Affine::dense || native_ != nullptr) return load(native_ + i, extent);
    if constexpr (!std::is_same_v<T, float>) {
      if (float32_ != nullptr) return load_as<C>(float32_ + i, extent);
    }
    return constant_;
  }

 private:
  Vector<C> constant_;
  const T* native_ = nullptr;
  const float* float32_ = nullptr;
};

/// y for one vector of x. With given statistics (`may_overflow`) nothing bounds x̂.
template <Affine kAffine, class V>
HWY_INLINE V transform_lanes(V x, const Transform<V>& transform, V weight, V bias,
                             bool may_overflow) {
  const V distance = hn::MulSub(x, transform.scale, transform.pivot);
  const V normalized = hn::MulAdd(distance, transform.gain, transform.shift);
  const V y = kAffine == Affine::none ? normalized : hn::MulAdd(normalized, weight, bias);
  if (!may_overflow) return y;

  const hn::DFromV<V> d;
  const auto finite =
      hn::Le(hn::Abs(normalized), hn::Set(d, std::numeric_limits<hn::TFromV<V>>::max()));
  if (HWY_LIKELY(hn::AllTrue(d, finite))) return y;
  // A small weight may bring x̂ back into range, and at the pivot an infinite gain is 0/0.
  const V weighted_first = hn::MulAdd(hn::Mul(distance, weight), transform.gain, bias);
  const auto at_pivot = hn::AndNot(hn::IsNaN(transform.gain), hn::Eq(distance, hn::Zero(d)));
  return hn::IfThenElse(
      finite, y,
      hn::IfThenElse(at_pivot, hn::MulAdd(transform.shift, weight, bias), weighted_first));
}

/// Writes the `n` results of the line that starts at (`group`, `element`) and runs along the stride
/// `along_line`. `transform_at(i)` gives the transforms for the vector at i.
template <class T, Affine kAffine, class TransformAt>
HWY_INLINE void apply_line(const Tile& tile, Index group, Index element,
                           Index TileOperand::* along_line, Index n, Traffic traffic,
                           const TransformAt& transform_at) {
  const auto& operands = tile.operands;
  const T* const x = operands[kX].at<T>(group, element);
  // Adding −0 changes nothing, not even the sign of a zero.
  const Parameter<T, kAffine> weight(operands[kWeight], group, element,
                                     operands[kWeight].*along_line, 1);
  const Parameter<T, kAffine> bias(operands[kBias], group, element, operands[kBias].*along_line,
                                   -0.0F);
  const bool may_overflow = tile.rule.statistic == Statistic::given;
  traffic.next_input = x;
  write_line(operands[kY].at<T>(group, element), n, traffic,
             [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
               return transform_lanes<kAffine>(load(x + i, extent), transform_at(i),
                                               weight.at(i, extent), bias.at(i, extent),
                                               may_overflow);
             });
}

NORMKIT_SIMD_END
