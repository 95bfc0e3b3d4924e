// The store of every operator: x̂ from a transform, then weight and bias.
#pragma once

#include <numbers>

#include "cuda/kernels/parameters.cuh"

namespace normkit::cuda {

/// Calls `function` with a value of x's type, and with the `Affine` as a compile-time constant.
template <class Function>
void with_type_and_affine(const Problem& problem, Affine affine, const Function& function) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T element) {
    if (affine == Affine::none) {
      function(element, std::integral_constant<Affine, Affine::none>());
    } else if (affine == Affine::native) {
      function(element, std::integral_constant<Affine, Affine::native>());
    } else {
      function(element, std::integral_constant<Affine, Affine::any>());
    }
  });
}

/// y / (1 + e^−y).
template <class C>
NORMKIT_DEVICE C silu(C y) {
  if constexpr (std::is_same_v<C, float>) {
    float bounded;
    float power;
    float sigmoid;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(bounded) : "f"(y), "f"(kSiluFloor<float>));
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(bounded * -std::numbers::log2e_v<float>));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
    return bounded * sigmoid;
  } else {
    const C bounded = y < kSiluFloor<C> ? kSiluFloor<C> : y;
    return bounded / (1 + exp(-bounded));
  }
}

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

/// Whether any of kCount elements `has_underflowed`. Few weights are large enough to matter.
template <int kCount, class XAt, class TransformAt, class WeightAt>
NORMKIT_DEVICE bool any_has_underflowed(const Problem& problem, const XAt& x,
                                        const TransformAt& transform, const WeightAt& weight) {
  if (!problem.rule.guards_underflow) return false;
  bool found = false;
#pragma unroll
  for (int i = 0; i < kCount; ++i) found |= fabs(weight(i)) > kMaxHarmlessWeight;
  if (!found) [[likely]]
    return false;
  found = false;
#pragma unroll
  for (int i = 0; i < kCount; ++i) found |= has_underflowed(x(i), transform(i), weight(i));
  return found;
}

template <class C>
__device__ __noinline__ C transform_carefully(const Problem& problem, Index group, C x,
                                              const Transform<C> transform, C weight, C bias) {
  if (problem.rule.guards_underflow) return weigh_carefully(x, transform, weight, problem.rule.eps);
  return normalize_carefully(x, read_given<double>(problem, kMean, group),
                             read_given<double>(problem, kVariance, group), problem.rule, weight,
                             bias);
}

/// One result, however extreme.
template <class T, class C>
NORMKIT_DEVICE T transform_element(const Problem& problem, Index group, T x,
                                   const Transform<C>& transform, C weight, C bias) {
  const C result = transform_value<true>(widen(x), transform, weight, bias);
  if (may_have_overflowed(problem, std::array{result}) ||
      (problem.rule.guards_underflow && has_underflowed(widen(x), transform, weight))) [[unlikely]]
    return narrow<T>(transform_carefully(problem, group, widen(x), transform, weight, bias));
  return narrow<T>(problem.extras.has_silu ? silu(result) : result);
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
  NORMKIT_DEVICE Packs(const T* x, const Parameter& weight, const Parameter& bias, const Runs& runs,
                       const IndexOf& index, End end) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (index(k) < end) {
        x_[k] = Pack<T, kWidth>::load(x + index(k));
        weights_[k] = weight.load(index(k), runs.of(index(k)));
        biases_[k] = bias.load(index(k), runs.of(index(k)));
      }
    }
  }

  /// Adds the residual to x, and stores the sum too.
  template <class IndexOf, class End>
  NORMKIT_DEVICE void add(const T* residual, T* sum, const IndexOf& index, End end) {
    std::array<Pack<T, kWidth>, kCount> terms{};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (index(k) < end) terms[k] = Pack<T, kWidth>::load(residual + index(k));
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      x_[k] = x_[k] + terms[k];
      if (index(k) < end) x_[k].store(sum + index(k));
    }
  }

  [[nodiscard]] NORMKIT_DEVICE const Pack<T, kWidth>& x(int k) const { return x_[k]; }

  /// Stores the results, or else nothing and returns false: they then need `apply_elements`.
  template <class IndexOf, class End>
  NORMKIT_DEVICE bool apply(const Problem& problem, const Transform<C>& transform, T* y,
                            const IndexOf& index, End end) const {
    if (kAffine != Affine::none && may_have_underflowed(problem, transform)) [[unlikely]]
      return false;
    std::array<C, kCount * kWidth> results;
#pragma unroll
    for (int i = 0; i < kCount * kWidth; ++i) {
      const int k = i / kWidth;
      results[i] = transform_value<kAffine != Affine::none>(
          x_[k][i % kWidth], transform, weights_[k][i % kWidth], biases_[k][i % kWidth]);
    }
    if (may_have_overflowed(problem, results)) [[unlikely]]
      return false;
    if (kAffine >= Affine::any && problem.extras.has_silu) {
#pragma unroll
      for (C& result : results) result = silu(result);
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (index(k) < end) Pack<T, kWidth>::of(&results[k * kWidth]).store(y + index(k));
    }
    return true;
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE bool may_have_underflowed(const Problem& problem,
                                                         const Transform<C>& transform) const {
    static_assert(kMaxHarmlessWeight >= 2);
    bool found = false;
#pragma unroll
    for (const auto& weights : weights_) found |= weights.reaches_two();
    if (!(found && problem.rule.guards_underflow)) [[likely]]
      return false;
    found = false;
#pragma unroll
    for (const auto& x : x_)
      found |= has_underflowed(x.least_magnitude(), transform, std::numeric_limits<C>::max());
    return found;
  }

  // Registers that only a conditional load sets would be reserved from the kernel's start.
  std::array<Pack<T, kWidth>, kCount> x_{};
  std::array<decltype(std::declval<Parameter>().load(0, 0)), kCount> weights_{};
  std::array<decltype(std::declval<Parameter>().load(0, 0)), kCount> biases_{};
};

}  // namespace normkit::cuda
