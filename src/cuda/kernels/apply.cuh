// The store of every operator: x̂ from a transform, then weight and bias.
#pragma once

#include "cuda/kernels/elements.cuh"

namespace normkit::cuda {

/// What is known about weight and bias when a loop is compiled. All forms give the same bits.
enum class Affine : std::uint8_t {
  none,
  native,  ///< Each is absent or has x's type.
  any,
};

/// Calls `function` with a value of x's type, and with the `Affine` as a compile-time constant.
template <class Function>
void with_type_and_affine(const Problem& problem, const Function& function) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T element) {
    const auto is_native = [&](int operand) {
      return !problem.has(operand) || problem.operands[operand].dtype == kDTypeOf<T>;
    };
    if (!problem.has(kWeight) && !problem.has(kBias)) {
      function(element, std::integral_constant<Affine, Affine::none>());
    } else if (is_native(kWeight) && is_native(kBias)) {
      function(element, std::integral_constant<Affine, Affine::native>());
    } else if constexpr (!std::is_same_v<T, float>) {
      function(element, std::integral_constant<Affine, Affine::any>());
    }
  });
}

/// Multiplying by 1 or adding −0 changes nothing, not even the sign of a zero.
template <class C>
NORMKIT_DEVICE C absent_value(int operand) {
  return operand == kWeight ? C{1} : C{-0.0};
}

/// One element of a weight or bias, `at` elements from its start.
template <class T>
NORMKIT_DEVICE Compute<T> read_parameter(const Problem& problem, int operand, Index at) {
  const Operand& from = problem.operands[operand];
  if (from.dtype == kDTypeOf<T>) return widen(static_cast<const T*>(from.data)[at]);
  return static_cast<const float*>(from.data)[at];
}

/// A weight or bias that is contiguous along a row, read kWidth elements at a time.
template <class T, int kWidth, Affine kAffine>
class RowParameter {
  using C = Compute<T>;
  using Native = Pack<T, kWidth>;

 public:
  NORMKIT_DEVICE RowParameter(const Problem& problem, int operand, Index group, Index first)
      : operand_(operand),
        exists_(kAffine != Affine::none && problem.has(operand)),
        is_native_(kAffine != Affine::any || problem.operands[operand].dtype == kDTypeOf<T>) {
    if (!exists_) return;
    data_ = is_native_
                ? static_cast<const void*>(group_start<const T>(problem, operand, group) + first)
                : group_start<const float>(problem, operand, group) + first;
  }

  /// Widening is left to the use, so that several loads can be under way at once.
  NORMKIT_DEVICE auto load(int i) const {
    const auto absent = filled_with<kWidth>(absent_value<C>(operand_));
    if constexpr (kAffine != Affine::any) {
      return exists_ ? Native::load(native(i)) : Native::of(absent.data());
    } else {
      Pack<C, kWidth> wide = {absent};
      if (exists_ && is_native_) {
        wide.words = Native::load(native(i)).values();
      } else if (exists_) {
        const auto pack = Pack<float, kWidth>::load(float32(i));
#pragma unroll
        for (int j = 0; j < kWidth; ++j) wide.words[j] = pack[j];
      }
      return wide;
    }
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE const T* native(int i) const {
    return static_cast<const T*>(data_) + i;
  }
  [[nodiscard]] NORMKIT_DEVICE const float* float32(int i) const {
    return static_cast<const float*>(data_) + i;
  }

  int operand_;
  bool exists_;
  bool is_native_;
  const void* data_ = nullptr;
};

template <bool kHasAffine, class C>
NORMKIT_DEVICE C transform_value(C x, const Transform<C>& transform, C weight, C bias) {
  const C normalized =
      fma(fma(x, transform.scale, -transform.pivot), transform.gain, transform.shift);
  return kHasAffine ? fma(normalized, weight, bias) : normalized;
}

/// Only given statistics can make x̂ overflow; `transform_element` then tells whether y really does.
template <class C, std::size_t kWidth>
NORMKIT_DEVICE bool may_have_overflowed(const Problem& problem, const std::array<C, kWidth>& y) {
  if (problem.rule.statistic != Statistic::given) return false;
  bool all_finite = true;
#pragma unroll
  for (const C value : y) all_finite &= fabs(value) <= std::numeric_limits<C>::max();
  return !all_finite;
}

/// One result, however extreme.
template <class T, class C>
NORMKIT_DEVICE T transform_element(const Problem& problem, Index group, T x,
                                   const Transform<C>& transform, C weight, C bias) {
  const C result = transform_value<true>(widen(x), transform, weight, bias);
  if (!may_have_overflowed(problem, std::array{result})) [[likely]]
    return narrow<T>(result);
  return narrow<T>(static_cast<C>(normalize_carefully(
      widen(x), read_given<double>(problem, kMean, group),
      read_given<double>(problem, kVariance, group), problem.rule.eps, weight, bias)));
}

/// The general store, for any layout of y, weight and bias. `x[i]` is element `first + i` of the
/// group, and this thread takes kWidth of them every `step`, from `begin` to `end`. A result
/// replaces its x if it `stays`, and otherwise goes to y.
template <int kWidth, class T>
NORMKIT_DEVICE void apply_elements(const Problem& problem, Index group,
                                   const Transform<Compute<T>>& transform, T* x, Index first,
                                   int begin, int end, int step, bool stays) {
  using C = Compute<T>;

  T* const y = group_start<T>(problem, kY, group);
  const Index weight_start = problem.kept().offset(kWeight, group);
  const Index bias_start = problem.kept().offset(kBias, group);
#pragma unroll 1
  for (int i = begin; i < end; i += (i + 1) % kWidth == 0 ? step - kWidth + 1 : 1) {
    const auto offset = [&](int operand) { return problem.reduced().offset(operand, first + i); };
    const auto parameter = [&](int operand, Index start) {
      return problem.has(operand) ? read_parameter<T>(problem, operand, start + offset(operand))
                                  : absent_value<C>(operand);
    };
    (stays ? x[i] : y[offset(kY)]) =
        transform_element<T>(problem, group, x[i], transform, parameter(kWeight, weight_start),
                             parameter(kBias, bias_start));
  }
}

/// Stands for `end` where every pack is known to exist.
struct NoEnd {
  friend NORMKIT_DEVICE bool operator<(int /*index*/, NoEnd /*end*/) { return true; }
};

/// kCount packs of a row, with their weight and bias. Pack k lies at `index(k)`, and exists if that
/// is before `end`. All are loaded before the first store, which might alias them.
template <int kCount, class T, int kWidth, Affine kAffine>
class Packs {
  using C = Compute<T>;
  using Parameter = RowParameter<T, kWidth, kAffine>;

 public:
  template <class IndexOf, class End>
  NORMKIT_DEVICE Packs(const T* x, const Parameter& weight, const Parameter& bias,
                       const IndexOf& index, End end) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (index(k) < end) {
        x_[k] = Pack<T, kWidth>::load(x + index(k));
        weights_[k] = weight.load(index(k));
        biases_[k] = bias.load(index(k));
      }
    }
  }

  [[nodiscard]] NORMKIT_DEVICE const Pack<T, kWidth>& x(int k) const { return x_[k]; }

  /// Stores the results, or else nothing and returns false: they then need `apply_elements`.
  template <class IndexOf, class End>
  NORMKIT_DEVICE bool apply(const Problem& problem, const Transform<C>& transform, T* y,
                            const IndexOf& index, End end) const {
    std::array<C, kCount * kWidth> results;
#pragma unroll
    for (int i = 0; i < kCount * kWidth; ++i) {
      const int k = i / kWidth;
      results[i] = transform_value<kAffine != Affine::none>(
          x_[k][i % kWidth], transform, weights_[k][i % kWidth], biases_[k][i % kWidth]);
    }
    if (may_have_overflowed(problem, results)) [[unlikely]]
      return false;
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (index(k) < end) Pack<T, kWidth>::of(&results[k * kWidth]).store(y + index(k));
    }
    return true;
  }

 private:
  // Registers that only a conditional load sets would be reserved from the kernel's start.
  std::array<Pack<T, kWidth>, kCount> x_{};
  std::array<decltype(std::declval<Parameter>().load(0)), kCount> weights_{};
  std::array<decltype(std::declval<Parameter>().load(0)), kCount> biases_{};
};

}  // namespace normkit::cuda
