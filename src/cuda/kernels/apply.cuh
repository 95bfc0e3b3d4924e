// The store of every operator: x̂ from a transform, then weight and bias.
#pragma once

#include <numbers>

#include "cuda/kernels/runs.cuh"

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

/// Multiplying by 1 or adding −0 changes nothing, not even the sign of a zero.
template <class C>
NORMKIT_DEVICE C absent_value(int operand) {
  return operand == kWeight ? C{1} : C{-0.0};
}

template <class C>
NORMKIT_DEVICE C add_offset(C weight, const Extras& extras) {
  const auto [head, tail] = extras.offset_as<C>();
  return (weight + head) + tail;
}

/// One element of a weight or bias, `at` elements from its start.
template <class T>
NORMKIT_DEVICE Compute<T> read_parameter(const Problem& problem, int operand, Index at) {
  const Operand& from = problem.operands[operand];
  const Compute<T> value = from.dtype == kDTypeOf<T> ? widen(static_cast<const T*>(from.data)[at])
                                                     : static_cast<const float*>(from.data)[at];
  return operand == kWeight && problem.extras.has_offset() ? add_offset(value, problem.extras)
                                                           : value;
}

/// The same value for every element of a pack.
template <class C>
struct Uniform {
  C value;

  NORMKIT_DEVICE C operator[](int /*i*/) const { return value; }
};

/// A weight or bias along a row from its element `first`, read kWidth elements at a time.
template <class T, int kWidth, Affine kAffine>
class RowParameter {
  using C = Compute<T>;
  using Native = Pack<T, kWidth>;

 public:
  NORMKIT_DEVICE RowParameter(const Problem& problem, int operand, Index group, Index first)
      : problem_(problem),
        operand_(operand),
        exists_(kAffine != Affine::none && problem.has(operand)) {
    if (!exists_) return;
    if constexpr (kAffine == Affine::native) {
      native_ = group_start<const T>(problem, operand, group) + first;
    } else {
      start_ = problem.kept().offset(operand, group) + problem.reduced().offset(operand, first);
      gap_ = gap_between_runs(problem, operand);
    }
  }

  /// Widening is left to the use where it can be, so that several loads are under way at once.
  NORMKIT_DEVICE auto load(int i, int run) const {
    const C absent = absent_value<C>(operand_);
    if constexpr (kAffine == Affine::by_run) {
      return Uniform<C>{exists_ ? read_parameter<T>(problem_, operand_, start_ + (run * gap_))
                                : absent};
    } else if constexpr (kAffine == Affine::any) {
      return Pack<C, kWidth>{exists_ ? load_any(i, start_ + (run * gap_))
                                     : filled_with<kWidth>(absent)};
    } else {
      return exists_ ? Native::load(native_ + i) : Native::of(filled_with<kWidth>(absent).data());
    }
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE std::array<C, kWidth> load_any(int i, Index run_start) const {
    if (problem_.reduced()[0].stride[operand_] == 0)
      return filled_with<kWidth>(read_parameter<T>(problem_, operand_, run_start));
    const Operand& from = problem_.operands[operand_];
    std::array<C, kWidth> values;
    if (std::is_same_v<T, float> || from.dtype == kDTypeOf<T>) {
      values = Native::load(static_cast<const T*>(from.data) + run_start + i).values();
    } else {
      const auto pack =
          Pack<float, kWidth>::load(static_cast<const float*>(from.data) + run_start + i);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) values[j] = pack[j];
    }
    if (operand_ == kWeight && problem_.extras.has_offset()) {
#pragma unroll
      for (C& value : values) value = add_offset(value, problem_.extras);
    }
    return values;
  }

  const Problem& problem_;
  int operand_;
  bool exists_;
  const T* native_ = nullptr;
  Index start_ = 0;
  Index gap_ = 0;
};

/// y / (1 + e^−y).
template <class C>
NORMKIT_DEVICE C silu(C y) {
  const C bounded = y < kSiluFloor<C> ? kSiluFloor<C> : y;
  if constexpr (std::is_same_v<C, float>) {
    float power;
    float sigmoid;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(bounded * -std::numbers::log2e_v<float>));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
    return bounded * sigmoid;
  } else {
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

/// One result, however extreme.
template <class T, class C>
NORMKIT_DEVICE T transform_element(const Problem& problem, Index group, T x,
                                   const Transform<C>& transform, C weight, C bias) {
  const C result = transform_value<true>(widen(x), transform, weight, bias);
  if (!may_have_overflowed(problem, std::array{result})) [[likely]]
    return narrow<T>(problem.extras.has_silu ? silu(result) : result);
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
  // Registers that only a conditional load sets would be reserved from the kernel's start.
  std::array<Pack<T, kWidth>, kCount> x_{};
  std::array<decltype(std::declval<Parameter>().load(0, 0)), kCount> weights_{};
  std::array<decltype(std::declval<Parameter>().load(0, 0)), kCount> biases_{};
};

}  // namespace normkit::cuda
