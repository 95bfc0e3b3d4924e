// Weight and bias: single values from any layout, and a row's values as its loop needs them.
#pragma once

#include "cuda/kernels/runs.cuh"

namespace normkit::cuda {

/// Multiplying by 1 or adding −0 changes nothing, not even the sign of a zero.
template <class C>
NORMKIT_DEVICE C absent_value(int operand) {
  return operand == kWeight ? C{1} : C{-0.0};
}

template <class C>
NORMKIT_DEVICE C add_offset(C weight, const Epilogue& epilogue) {
  const auto [head, tail] = epilogue.offset_as<C>();
  return (weight + head) + tail;
}

/// One element of a weight or bias, `at` elements from its start.
template <class T>
NORMKIT_DEVICE Compute<T> read_parameter(const Problem& problem, int operand, Index at) {
  const Operand& from = problem.operands[operand];
  const Compute<T> value = from.dtype == kDTypeOf<T> ? widen(static_cast<const T*>(from.data)[at])
                                                     : static_cast<const float*>(from.data)[at];
  return operand == kWeight && problem.epilogue.has_offset() ? add_offset(value, problem.epilogue)
                                                             : value;
}

/// Any element of a weight or bias, or the value that stands for an absent one.
template <class T>
NORMKIT_DEVICE Compute<T> parameter_at(const Problem& problem, int operand, Index group,
                                       Index element) {
  if (!problem.has(operand)) return absent_value<Compute<T>>(operand);
  return read_parameter<T>(
      problem, operand,
      problem.kept().offset(operand, group) + problem.reduced().offset(operand, element));
}

/// An entry of a table in shared memory, which a block fills while it waits for x.
template <class C>
struct alignas(2 * sizeof(C)) WeightAndBias {
  C weight;
  C bias;
};

template <class T>
NORMKIT_DEVICE WeightAndBias<Compute<T>> parameters_at(const Problem& problem, Index group,
                                                       Index element) {
  return {parameter_at<T>(problem, kWeight, group, element),
          parameter_at<T>(problem, kBias, group, element)};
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
        exists_(kAffine == Affine::weight ? operand == kWeight
                                          : kAffine != Affine::none && problem.has(operand)) {
    if (!exists_) return;
    if constexpr (kAffine < Affine::any) {
      native_ = group_start<const T>(problem, operand, group) + first;
    } else {
      start_ = problem.kept().offset(operand, group) + problem.reduced().offset(operand, first);
      gap_ = gap_between_runs(problem, operand);
    }
  }

  /// Widening is left to the use where it can be, so that several loads are under way at once.
  NORMKIT_DEVICE auto load(int i, int run) const {
    const C absent = absent_value<C>(operand_);
    if constexpr (kAffine == Affine::any) {
      return Pack<C, kWidth>{exists_ ? load_any(i, start_ + (run * gap_))
                                     : filled_with<kWidth>(absent)};
    } else {
      return exists_ ? Native::load(native_ + i) : Native::of(filled_with<kWidth>(absent).data());
    }
  }

  NORMKIT_DEVICE void prefetch_first() const {
    if (native_ != nullptr) prefetch(native_);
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
    if (operand_ == kWeight && problem_.epilogue.has_offset()) {
#pragma unroll
      for (C& value : values) value = add_offset(value, problem_.epilogue);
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

/// A weight or bias that is constant along each run, from the row's table.
template <class T, int kWidth>
class RowParameter<T, kWidth, Affine::by_run> {
  using C = Compute<T>;

 public:
  NORMKIT_DEVICE RowParameter(const WeightAndBias<C>* table, int operand)
      : table_(table), operand_(operand) {}

  [[nodiscard]] NORMKIT_DEVICE Uniform<C> load(int /*i*/, int run) const {
    return {operand_ == kWeight ? table_[run].weight : table_[run].bias};
  }

 private:
  const WeightAndBias<C>* table_;
  int operand_;
};

}  // namespace normkit::cuda
