// The store of every norm: x̂ from a transform, weight and bias, the activation, and y's own type.
#pragma once

#include "core/scalar_math.hpp"
#include "cuda/kernels/parameters.cuh"
#include "cuda/kernels/prologue.cuh"

namespace normkit::cuda {

/// Calls `function` with a value of x's type, and with the `Affine` as a compile-time constant.
template <class Function>
void with_type_and_affine(const Problem& problem, Affine affine, const Function& function) {
  with_float_type(problem.operands[kX].dtype, [&]<class T>(T element) {
    if (affine == Affine::none) {
      function(element, std::integral_constant<Affine, Affine::none>());
    } else if (affine == Affine::native) {
      function(element, std::integral_constant<Affine, Affine::native>());
    } else if (affine == Affine::weight) {
      function(element, std::integral_constant<Affine, Affine::weight>());
    } else {
      function(element, std::integral_constant<Affine, Affine::any>());
    }
  });
}

/// A constant where it can be, so that the compiler leaves out the other statistics.
template <Affine kAffine>
NORMKIT_DEVICE Statistic statistic_of(const Problem& problem) {
  return kAffine == Affine::weight ? Statistic::l2_norm : problem.rule.statistic;
}

/// Out of line, so that a kernel has one copy of all the activations.
template <class C, std::size_t kCount>
__device__ __noinline__ std::array<C, kCount> activated(std::array<C, kCount> y,
                                                        Activation activation, C slope) {
  with_activation(activation, [&](auto chosen) {
#pragma unroll
    for (C& value : y) value = Activations<ScalarMath<C>>::template value<chosen()>(value, slope);
  });
  return y;
}

template <class C, std::size_t kCount>
NORMKIT_DEVICE void activate_inline(std::array<C, kCount>& y) {
#pragma unroll
  for (C& value : y)
    value = Activations<ScalarMath<C>>::template value<kInlinedActivation>(value, 0);
}

template <class C, std::size_t kCount>
NORMKIT_DEVICE void activate(const Epilogue& epilogue, std::array<C, kCount>& y) {
  if (!epilogue.has_activation()) return;
  if (epilogue.activation == kInlinedActivation) return activate_inline(y);
  constexpr std::size_t kAtOnce = kCount % 4 == 0 ? 4 : 1;
#pragma unroll
  for (std::size_t first = 0; first < kCount; first += kAtOnce) {
    std::array<C, kAtOnce> part;
    memcpy(&part, &y[first], sizeof part);
    part = activated(part, epilogue.activation, epilogue.slope_as<C>());
    memcpy(&y[first], &part, sizeof part);
  }
}

/// Rounds kWidth results to y's own type, and writes them from its element `at`. A thread has all
/// of its results here, so this is the place for a second reduction, such as their largest
/// magnitude.
template <class T, int kWidth>
NORMKIT_DEVICE void store_results(const Operand& y, Index at, const Compute<T>* results) {
  const auto store = [&]<class Y>(Y* first) { Pack<Y, kWidth>::of(results).store(first + at); };
  if constexpr (sizeof(T) == 2) {
    if (y.dtype == DType::float32) return store(static_cast<float*>(y.data));
  } else if constexpr (sizeof(T) == 4) {
    if (y.dtype == DType::float16) return store(static_cast<Float16*>(y.data));
    if (y.dtype == DType::bfloat16) return store(static_cast<BFloat16*>(y.data));
  }
  store(static_cast<T*>(y.data));
}

/// Where results go: to y, or back into shared memory in x's type.
template <bool kMayChangeType, class T>
NORMKIT_DEVICE Operand destination(const Problem& problem, Index group, Index first, T* staged,
                                   bool stays) {
  if (stays) return {staged, kDTypeOf<T>};
  if (!kMayChangeType) return {group_start<T>(problem, kY, group) + first, kDTypeOf<T>};
  const auto [data, dtype] = problem.operands[kY];
  const Index bytes = dtype == kDTypeOf<T> ? sizeof(T) : sizeof(T) == 2 ? 4 : 2;
  return {static_cast<std::byte*>(data) + ((problem.kept().offset(kY, group) + first) * bytes),
          dtype};
}

template <bool kHasAffine, class C>
NORMKIT_DEVICE C transform_value(C x, const Transform<C>& transform, C weight, C bias) {
  const C normalized =
      fma(fma(x, transform.scale, -transform.pivot), transform.gain, transform.shift);
  return kHasAffine ? fma(normalized, weight, bias) : normalized;
}

/// Only given statistics can make x̂ overflow; `transform_element` then tells whether y really does.
template <Affine kAffine = Affine::any, class C, std::size_t kWidth>
NORMKIT_DEVICE bool may_have_overflowed(const Problem& problem, const std::array<C, kWidth>& y) {
  if (statistic_of<kAffine>(problem) != Statistic::given) return false;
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

/// One result, however extreme, before it is rounded.
template <Affine kAffine, bool kActivates = kAffine >= Affine::any, class C>
NORMKIT_DEVICE C transform_element(const Problem& problem, Index group, C x,
                                   const Transform<C>& transform, C weight, C bias) {
  std::array result = {transform_value<true>(x, transform, weight, bias)};
  if (kAffine >= Affine::weight && problem.rule.guards_underflow &&
      has_underflowed(x, transform, weight)) {
    result[0] = weigh_carefully(x, transform, weight, problem.rule.eps);
  } else if (may_have_overflowed<kAffine>(problem, result)) [[unlikely]] {
    result[0] = normalize_carefully(x, read_given<double>(problem, kMean, group),
                                    read_given<double>(problem, kVariance, group), problem.rule,
                                    weight, bias);
  }
  if constexpr (kActivates) activate(problem.epilogue, result);
  return result[0];
}

/// The general store, for any layout of y, weight and bias. `x[i]` is element `first + i` of the
/// group, and this thread takes kWidth of them every `step`, from `begin` to `end`. A result
/// replaces its x if it `stays`, and otherwise goes to y.
template <int kWidth, Affine kAffine, class T>
NORMKIT_DEVICE void apply_elements(const Problem& problem, Index group,
                                   const Transform<Compute<T>>& transform, T* x, Index first,
                                   int begin, int end, int step, bool stays) {
  using C = Compute<T>;

  const Operand y = destination<kAffine >= Affine::any>(problem, group, 0, x, stays);
  const Index weight_start = problem.kept().offset(kWeight, group);
  const Index bias_start = problem.kept().offset(kBias, group);
#pragma unroll 1
  for (int i = begin; i < end; i += (i + 1) % kWidth == 0 ? step - kWidth + 1 : 1) {
    const auto offset = [&](int operand) { return problem.reduced().offset(operand, first + i); };
    const auto parameter = [&](int operand, Index start) {
      return problem.has(operand) ? read_parameter<T>(problem, operand, start + offset(operand))
                                  : absent_value<C>(operand);
    };
    const C result =
        transform_element<kAffine>(problem, group, widen(x[i]), transform,
                                   parameter(kWeight, weight_start), parameter(kBias, bias_start));
    store_results<T, 1>(y, stays ? i : offset(kY), &result);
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
      x_[k] = prologue(x_[k], terms[k]);
      if (index(k) < end) x_[k].store(sum + index(k));
    }
  }

  [[nodiscard]] NORMKIT_DEVICE const Pack<T, kWidth>& x(int k) const { return x_[k]; }

  /// Comes before `apply`, and best before the sums, whose latency then hides it.
  NORMKIT_DEVICE Packs& find_least(const Problem& problem) {
    if (!guards_underflow(problem)) return *this;
    least_ = least_magnitude(x_);
    if constexpr (sizeof(C) == sizeof(float)) asm volatile("" : "+f"(least_));
    return *this;
  }

  /// Stores the results, or else nothing and returns false: they then need `apply_elements`.
  template <class IndexOf, class End>
  NORMKIT_DEVICE bool apply(const Problem& problem, const Transform<C>& transform, const Operand& y,
                            const IndexOf& index, End end) const {
    if (guards_underflow(problem) &&
        has_underflowed(least_, transform, std::numeric_limits<C>::max())) [[unlikely]]
      return false;
    std::array<C, kCount * kWidth> results;
#pragma unroll
    for (int i = 0; i < kCount * kWidth; ++i) {
      const int k = i / kWidth;
      results[i] = transform_value<kAffine != Affine::none>(
          x_[k][i % kWidth], transform, weights_[k][i % kWidth], biases_[k][i % kWidth]);
    }
    if (may_have_overflowed<kAffine>(problem, results)) [[unlikely]]
      return false;
    constexpr bool kIsGeneral = kAffine >= Affine::any;
    if constexpr (kIsGeneral) activate(problem.epilogue, results);
    const Operand to = {y.data, kIsGeneral ? y.dtype : kDTypeOf<T>};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (index(k) < end) store_results<T, kWidth>(to, index(k), &results[k * kWidth]);
    }
    return true;
  }

 private:
  static NORMKIT_DEVICE bool guards_underflow(const Problem& problem) {
    return kAffine == Affine::any ? problem.rule.guards_underflow
                                  : kAffine == Affine::weight && !std::is_same_v<T, Float16>;
  }

  C least_ = 0;
  // Registers that only a conditional load sets would be reserved from the kernel's start.
  std::array<Pack<T, kWidth>, kCount> x_{};
  std::array<decltype(std::declval<Parameter>().load(0, 0)), kCount> weights_{};
  std::array<decltype(std::declval<Parameter>().load(0, 0)), kCount> biases_{};
};

}  // namespace normkit::cuda
