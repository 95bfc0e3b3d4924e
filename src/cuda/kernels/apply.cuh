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

  NORMKIT_DEVICE void prefetch(int i) const {
    if (exists_)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(is_native_ ? static_cast<const void*>(native(i))
                                                               : float32(i)));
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

/// Only given statistics can make x̂ overflow; `redo_given` then tells whether y really does.
template <class C, std::size_t kWidth>
NORMKIT_DEVICE bool may_have_overflowed(const Problem& problem, const std::array<C, kWidth>& y) {
  if (problem.rule.statistic != Statistic::given) return false;
  bool all_finite = true;
#pragma unroll
  for (const C value : y) all_finite &= fabs(value) <= std::numeric_limits<C>::max();
  return !all_finite;
}

template <class C>
NORMKIT_DEVICE C redo_given(const Problem& problem, Index group, C x, C weight, C bias) {
  return static_cast<C>(normalize_carefully(x, read_given<double>(problem, kMean, group),
                                            read_given<double>(problem, kVariance, group),
                                            problem.rule.eps, weight, bias));
}

/// The general store, for any layout of y, weight and bias. `x[i]` is element `first + i` of the
/// group, and this thread takes kWidth of them every `step`, from `begin` to `end`. A result
/// replaces its x if it `stays`, and otherwise goes to y.
template <int kWidth, class T>
NORMKIT_DEVICE void apply_elements(const Problem& problem, Index group,
                                   const Transform<Compute<T>>& transform, T* x, Index first,
                                   int begin, int end, int step, bool stays) {
  using C = Compute<T>;
  if (begin >= end) return;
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
    const C weight = parameter(kWeight, weight_start);
    const C bias = parameter(kBias, bias_start);
    C result = transform_value<true>(widen(x[i]), transform, weight, bias);
    if (may_have_overflowed(problem, std::array{result}))
      result = redo_given(problem, group, widen(x[i]), weight, bias);
    (stays ? x[i] : y[offset(kY)]) = narrow<T>(result);
  }
}

/// Stands for `end` where every pack is known to exist.
struct NoEnd {
  friend NORMKIT_DEVICE bool operator<(int /*index*/, NoEnd /*end*/) { return true; }
};

/// Transforms kCount packs of a row: pack k is `read(k)`, and its results go to `to[index(k)]`, if
/// that is before `end`. Everything is loaded before the first store, which might alias. Returns
/// false, having stored nothing, if they need `apply_elements`.
template <int kCount, class T, int kWidth, Affine kAffine, class Read, class IndexOf, class End>
NORMKIT_DEVICE bool apply_packs(const Problem& problem, const Read& read, const IndexOf& index,
                                End end, T* to, const Transform<Compute<T>>& transform,
                                const RowParameter<T, kWidth, kAffine>& weight,
                                const RowParameter<T, kWidth, kAffine>& bias) {
  // Registers that only a conditional load sets would be reserved from the kernel's start.
  std::array<Pack<T, kWidth>, kCount> x{};
  std::array<decltype(weight.load(0)), kCount> weights{};
  std::array<decltype(bias.load(0)), kCount> biases{};
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    x[k] = read(k);
    if (index(k) < end) {
      weights[k] = weight.load(index(k));
      biases[k] = bias.load(index(k));
    }
  }
  std::array<Pack<T, kWidth>, kCount> y;
  constexpr int kPerCheck = kWidth == 1 ? kCount : 1;
#pragma unroll
  for (int first = 0; first < kCount; first += kPerCheck) {
    std::array<Compute<T>, kPerCheck * kWidth> values;
#pragma unroll
    for (int i = 0; i < kPerCheck * kWidth; ++i) {
      const int k = first + (i / kWidth);
      values[i] = transform_value<kAffine != Affine::none>(
          x[k][i % kWidth], transform, weights[k][i % kWidth], biases[k][i % kWidth]);
    }
    if (may_have_overflowed(problem, values)) [[unlikely]]
      return false;
#pragma unroll
    for (int k = 0; k < kPerCheck; ++k) y[first + k] = Pack<T, kWidth>::of(&values[k * kWidth]);
  }
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    if (index(k) < end) y[k].store(to + index(k));
  }
  return true;
}

}  // namespace normkit::cuda
