// Weight and bias, as the loops over a line read them.
#pragma once

#include "cpu/kernels/elements.hpp"
#include "cpu/kernels/forms.hpp"

NORMKIT_SIMD_BEGIN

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
  /// The line follows the stride `along_line`, which is 1 or 0.
  NORMKIT_INLINE Parameter(const Tile& tile, int role, const Place& place,
                           Index TileOperand::* along_line)
      // Adding −0 changes nothing, not even the sign of a zero.
      : constant_(splat<C>(role == kWeight ? 1 : -0.0F)) {
    const TileOperand& operand = tile.operands[role];
    const auto [group, element, run] = place;
    if constexpr (is_lone_weight(kAffine) || kAffine == Affine::dense) {
      if (kAffine == Affine::dense || role == kWeight) native_ = operand.at<T>(group, element);
    } else if (kAffine != Affine::none && operand.data != nullptr) {
      const bool is_native = operand.dtype == kDTypeOf<T>;
      if (kAffine == Affine::constant || operand.*along_line == 0) {
        constant_ = splat<C>(is_native ? widen(*operand.at<T>(group, element, run))
                                       : *operand.at<float>(group, element, run));
      } else if (is_native) {
        native_ = operand.at<T>(group, element);
      } else {
        float32_ = operand.at<float>(group, element);
      }
    }
  }

  template <class Extent>
  NORMKIT_INLINE Vector<C> at(Index i, Extent extent) const {
    if constexpr (is_lone_weight(kAffine) || kAffine == Affine::dense)
      return load(native_ + i, extent);
    if constexpr (kAffine == Affine::any) {
      if (native_ != nullptr) return load(native_ + i, extent);
      if constexpr (!std::is_same_v<T, float>) {
        if (float32_ != nullptr) return load_as<C>(float32_ + i, extent);
      }
    }
    return constant_;
  }

 private:
  Vector<C> constant_;
  const T* native_ = nullptr;
  const float* float32_ = nullptr;
};

template <class C>
struct WeightAndBias {
  Vector<C> weight;
  Vector<C> bias;
};

/// Both along one line, with the weight's offset added.
template <class T, Affine kAffine>
class LineParameters {
  using C = Compute<T>;

 public:
  NORMKIT_INLINE LineParameters(const Tile& tile, const Place& place,
                                Index TileOperand::* along_line)
      : epilogue_(tile.epilogue),
        weight_(tile, kWeight, place, along_line),
        bias_(tile, kBias, place, along_line) {}

  template <class Extent>
  NORMKIT_INLINE WeightAndBias<C> at(Index i, Extent extent) const {
    Vector<C> weight = weight_.at(i, extent);
    if (kAffine == Affine::offset || (kAffine == Affine::any && epilogue_.has_offset())) {
      const auto [head, tail] = epilogue_.offset_as<C>();
      weight = hn::Add(hn::Add(weight, splat(head)), splat(tail));
    }
    return {weight, bias_.at(i, extent)};
  }

 private:
  const Epilogue& epilogue_;
  Parameter<T, kAffine> weight_;
  Parameter<T, is_lone_weight(kAffine) ? Affine::none : kAffine> bias_;
};

/// Both in the compute type, for up to kCapacity elements of a line.
template <class C, Index kCapacity>
struct WidenedParameters {
  // The slack lets a vector start at any element.
  alignas(kMaxVectorBytes) std::array<C, kCapacity + (kMaxVectorBytes / sizeof(C))> weight;
  std::array<C, kCapacity + (kMaxVectorBytes / sizeof(C))> bias;

  template <class Extent>
  NORMKIT_INLINE WeightAndBias<C> at(Index i, Extent /*extent*/) const {
    return {load(&weight[i]), load(&bias[i])};
  }

  NORMKIT_INLINE void set(Index i, const WeightAndBias<C>& values) {
    store(values.weight, &weight[i]);
    store(values.bias, &bias[i]);
  }

  /// Takes the `n` elements of a line, `copies` times over.
  template <class T>
  HWY_NOINLINE void fill(const Tile& tile, const Place& place, Index TileOperand::* along_line,
                         Index n, Index copies) {
    const LineParameters<T, Affine::any> line(tile, place, along_line);
    for (Index copy = 0; copy < copies; ++copy) {
      for_each_vector<C>(0, n, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        set((copy * n) + i, line.at(i, extent));
      });
    }
  }
};

NORMKIT_SIMD_END
