// A row's tensors, of any type and layout, a unit of elements at a time.
#pragma once

#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {

template <class C>
using UnitOf = std::array<C, kUnit>;

/// Zeros follow the first `count`.
template <class C>
__device__ __noinline__ UnitOf<C> gather(const void* data, DType dtype, Index stride, int count) {
  UnitOf<C> values{};
  const auto read = [&]<class T>(const T* first) {
#pragma unroll
    for (int j = 0; j < kUnit; ++j) {
      if (j < count) values[j] = static_cast<C>(widen(first[j * stride]));
    }
  };
  if (dtype == DType::bfloat16) read(static_cast<const BFloat16*>(data));
  if (dtype == DType::float16) read(static_cast<const Float16*>(data));
  if (dtype == DType::float32) read(static_cast<const float*>(data));
  if (dtype == DType::float64) read(static_cast<const double*>(data));
  return values;
}

template <class C>
__device__ __noinline__ void scatter(const UnitOf<C> values, void* data, DType dtype, Index stride,
                                     int count) {
  const auto write = [&]<class T>(T* first) {
#pragma unroll
    for (int j = 0; j < kUnit; ++j) {
      if (j < count) first[j * stride] = narrow<T>(static_cast<Compute<T>>(values[j]));
    }
  };
  if (dtype == DType::bfloat16) write(static_cast<BFloat16*>(data));
  if (dtype == DType::float16) write(static_cast<Float16*>(data));
  if (dtype == DType::float32) write(static_cast<float*>(data));
  if (dtype == DType::float64) write(static_cast<double*>(data));
}

/// A row and its angles, for pairs that don't fill whole units.
struct Rotation {
  std::array<Operand, 3> tensors;  ///< The row, cos and sin.
  std::array<Index, 3> strides;
  int pairs;
  bool is_interleaved;
};

template <class C>
__device__ __noinline__ C rotate_element(const Rotation rotation, int column, C direction) {
  const auto read = [&](int tensor, int i) {
    return read_float<C>(rotation.tensors[tensor].data, rotation.tensors[tensor].dtype,
                         i * rotation.strides[tensor]);
  };
  const int pairs = rotation.pairs;
  if (column >= 2 * pairs) return read(0, column);
  const int partner = rotation.is_interleaved ? column ^ 1
                      : column < pairs        ? column + pairs
                                              : column - pairs;
  const int pair = rotation.is_interleaved ? column / 2 : min(column, partner);
  return fma(read(0, column), read(1, pair),
             read(0, partner) * (partner < column ? direction : -direction) * read(2, pair));
}

struct AnyTensors {};
struct QuickTensors {};

/// Tensors is one of those two, or for a lean kernel the type of all that is loaded and stored
/// here.
template <class C, class Norm, class Tensors>
class UnitRow {
 public:
  static constexpr bool kIsQuick = !std::is_same_v<Tensors, AnyTensors>;
  static constexpr bool kIsLean = kIsQuick && !std::is_same_v<Tensors, QuickTensors>;

  Index number;
  int length;  ///< 0 for a spare team, which stays for the shuffles.

  NORMKIT_DEVICE UnitRow(const Norm& problem, const UnitPlan& plan, Index row, bool exists)
      : number(exists ? row : 0),
        length(exists ? static_cast<int>(problem.length) : 0),
        problem_(problem),
        plan_(plan) {
    digits_ = plan.digits.of(problem, number);
  }

  [[nodiscard]] NORMKIT_DEVICE bool has(int role) const {
    return (plan_.roles & (kIsLean ? kLeanRoles : ~0U) & bit_of(role)) != 0;
  }
  [[nodiscard]] NORMKIT_DEVICE bool is_packed(int role) const {
    return kIsLean || (plan_.packed & bit_of(role)) != 0;
  }
  [[nodiscard]] NORMKIT_DEVICE Index stride(int role) const {
    return problem_.reduced()[0].stride[role];
  }

  [[nodiscard]] NORMKIT_DEVICE Index offset(int role) const {
    return kIsQuick || plan_.has_digits ? KeptDigits::offset(problem_, role, digits_)
                                        : problem_.kept().offset(role, number);
  }

  /// Unit k starts at `column(k)`; one that is not before `end` gives zeros.
  template <int kCount, class Column>
  [[nodiscard]] NORMKIT_DEVICE std::array<UnitOf<C>, kCount> load(int role, Index first,
                                                                  const Column& column,
                                                                  int end) const {
    std::array<UnitOf<C>, kCount> values;
    const auto [data, dtype] = problem_.operands[role];
    if (is_packed(role)) {
      with_type(dtype, [&, data = data]<class T>(T) {
        std::array<Pack<T, kUnit>, kCount> packs{};
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          if (column(k) < end)
            packs[k] = Pack<T, kUnit>::load(static_cast<const T*>(data) + first + column(k));
        }
#pragma unroll
        for (int k = 0; k < kCount; ++k) values[k] = packs[k].values();
      });
    } else if (kIsQuick) {
      const C value = read_float<C>(data, dtype, first);
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        values[k] = filled_with<kUnit>(column(k) < end ? value : C{0});
    } else {
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        values[k] = gather<C>(address(role, first + (column(k) * stride(role))), dtype,
                              stride(role), end - column(k));
    }
    return values;
  }

  template <int kCount, class Column>
  [[nodiscard]] NORMKIT_DEVICE std::array<UnitOf<C>, kCount> load(int role,
                                                                  const Column& column) const {
    return load<kCount>(role, offset(role), column, length);
  }

  [[nodiscard]] NORMKIT_DEVICE UnitOf<C> load(int role, int column) const {
    return load<1>(role, [&](int) { return column; })[0];
  }

  /// With kRounds the values become what has been stored.
  template <int kCount, bool kRounds = false, class Column>
  NORMKIT_DEVICE void store(int role, UnitOf<C>* values, const Column& column) const {
    const auto [data, dtype] = problem_.operands[role];
    const Index first = offset(role);
    if (kIsQuick || is_packed(role)) {
      with_type(dtype, [&, data = data]<class T>(T) {
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          const auto pack = Pack<T, kUnit>::of(values[k].data());
          if (column(k) < length) pack.store(static_cast<T*>(data) + first + column(k));
          if constexpr (kRounds) values[k] = pack.values();
        }
      });
    } else {
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        scatter<C>(values[k], address(role, first + (column(k) * stride(role))), dtype,
                   stride(role), length - column(k));
      if constexpr (kRounds) round<kCount>(dtype, values);
    }
  }

  NORMKIT_DEVICE void store(int role, UnitOf<C> values, int column) const {
    store<1>(role, &values, [&](int) { return column; });
  }

  template <int kCount>
  static NORMKIT_DEVICE void round(DType dtype, UnitOf<C>* values) {
    with_type(dtype, [&]<class T>(T) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) values[k] = Pack<T, kUnit>::of(values[k].data()).values();
    });
  }

  /// Applies an operand's offset and activation, or the weight's offset.
  NORMKIT_DEVICE void shape(int role, UnitOf<C>& values, UnitOf<C>* slopes = nullptr) const {
    const Epilogue& form = role == kWeight ? problem_.epilogue : problem_.neighbours.form(role);
    if (form.has_offset()) {
#pragma unroll
      for (C& value : values) value = add_offset(value, form);
    }
    if (role == kWeight || !form.has_activation()) return;
    if (slopes != nullptr) find_slopes<kIsQuick>(form, *slopes = values);
    activate_quickly<kIsQuick>(form, values);
  }

  /// As `position_of`.
  [[nodiscard]] NORMKIT_DEVICE Index position() const {
    if (!has(kPositions)) return 0;
    const auto [data, dtype] = problem_.operands[kPositions];
    const Index own = dtype == DType::int32
                          ? static_cast<const std::int32_t*>(data)[offset(kPositions)]
                          : static_cast<const std::int64_t*>(data)[offset(kPositions)];
    return own >= 0 && own < problem_.neighbours.positions ? own : -1;
  }

  /// Replaces a unit by its rotation, forwards or back. `other(column)` gives another unit of the
  /// row. All of the unit's pairs are rotated, or none.
  template <class Other>
  NORMKIT_DEVICE void rotate(UnitOf<C>& own, int column, Index position, C direction,
                             const Other& other) const {
    const Neighbours& neighbours = problem_.neighbours;
    const auto pairs = static_cast<int>(neighbours.pairs);
    if (position < 0) own = filled_with<kUnit>(std::numeric_limits<C>::quiet_NaN());
    if (position < 0 || column >= min(2 * pairs, length)) return;
    const bool is_second = column >= pairs;
    // Interleaved, two units share one of each table.
    const int first =
        neighbours.is_interleaved ? column / (2 * kUnit) * kUnit : column - (is_second ? pairs : 0);
    const auto table = [&](int role) {
      return load<1>(
          role, offset(role) + (position * neighbours.position_stride[role - kCos]),
          [&](int) { return first; }, pairs)[0];
    };
    const UnitOf<C> cos = table(kCos);
    const UnitOf<C> sin = table(kSin);
    if (!neighbours.is_interleaved) {
      const UnitOf<C> partner = other(is_second ? first : first + pairs);
      const C sign = is_second ? direction : -direction;
#pragma unroll
      for (int j = 0; j < kUnit; ++j) own[j] = fma(own[j], cos[j], partner[j] * sign * sin[j]);
      return;
    }
    const bool is_upper = (column & kUnit) != 0;
#pragma unroll
    for (int j = 0; j < kUnit; j += 2) {
      const C cosine = is_upper ? cos[(kUnit + j) / 2] : cos[j / 2];
      const C sine = direction * (is_upper ? sin[(kUnit + j) / 2] : sin[j / 2]);
      const C turned = fma(own[j], cosine, -(own[j + 1] * sine));
      own[j + 1] = fma(own[j + 1], cosine, own[j] * sine);
      own[j] = turned;
    }
  }

  /// The same for any pairs, from a row in memory.
  [[nodiscard]] NORMKIT_DEVICE UnitOf<C> rotate_by_element(int column, Index position, C direction,
                                                           Operand row, Index step) const {
    if (position < 0)
      return filled_with<kUnit>(column < length ? std::numeric_limits<C>::quiet_NaN() : 0);
    const Neighbours& neighbours = problem_.neighbours;
    const auto table = [&](int role) -> Operand {
      return {address(role, offset(role) + (position * neighbours.position_stride[role - kCos])),
              problem_.operands[role].dtype};
    };
    const Rotation rotation = {{row, table(kCos), table(kSin)},
                               {step, stride(kCos), stride(kSin)},
                               static_cast<int>(neighbours.pairs),
                               neighbours.is_interleaved};
    UnitOf<C> values{};
#pragma unroll 1
    for (int j = 0; j < min(kUnit, length - column); ++j) {
      const C value = rotate_element(rotation, column + j, direction);
#pragma unroll
      for (int i = 0; i < kUnit; ++i) values[i] = i == j ? value : values[i];
    }
    return values;
  }

  /// Asks L2 for this row of each stream.
  NORMKIT_DEVICE void prefetch_streams(const Team& team) const {
#pragma unroll 1
    for (int i = 0; i < plan_.stream_count; ++i) {
      const int role = plan_.streams[i];
      const int bytes = length * bytes_of(problem_.operands[role].dtype);
#pragma unroll 1
      for (int at = team.lane * kLineBytes; at < bytes; at += team.size * kLineBytes)
        prefetch(address(role, offset(role)) + at);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE std::byte* address(int role, Index at) const {
    const auto [data, dtype] = problem_.operands[role];
    return static_cast<std::byte*>(data) + (at * bytes_of(dtype));
  }

 private:
  template <class Function>
  static NORMKIT_DEVICE void with_type(DType dtype, const Function& function) {
    if constexpr (kIsLean) {
      function(Tensors());
    } else if constexpr (std::is_same_v<C, double>) {
      function(double());
    } else if (dtype == DType::bfloat16) {
      function(BFloat16());
    } else if (dtype == DType::float16) {
      function(Float16());
    } else {
      function(float());
    }
  }

  const Norm& problem_;
  const UnitPlan& plan_;
  KeptDigits::Digits digits_;
};

/// Multiplies x by its x_scale. Returns whether a product of no zero has underflowed.
template <class C>
NORMKIT_DEVICE bool multiply_unit(UnitOf<C>& x, const UnitOf<C>& factor) {
  C least = std::numeric_limits<C>::max();
#pragma unroll
  for (int j = 0; j < kUnit; ++j) least = fmin(least, fabs(x[j] * factor[j]));
  bool has_underflowed = false;
  if (least < std::numeric_limits<C>::min()) [[unlikely]] {
#pragma unroll
    for (int j = 0; j < kUnit; ++j)
      has_underflowed |=
          fabs(x[j] * factor[j]) < std::numeric_limits<C>::min() && x[j] != 0 && factor[j] != 0;
  }
#pragma unroll
  for (int j = 0; j < kUnit; ++j) x[j] *= factor[j];
  return has_underflowed;
}

/// Of the first `count` elements, as a tree of the packs that they would be in a type of kBytes.
template <Statistic kStatistic, int kBytes, class C>
NORMKIT_DEVICE Sums<C> sum_unit(const UnitOf<C>& s, int count, C scale, C pivot) {
  constexpr int kWidth = kPackBytes / kBytes;
  std::array<Sums<C>, kUnit / kWidth> packs;
  // Zeros follow a row's end, and count only once a pivot is taken from them.
  if (kStatistic == Statistic::moments && count < kUnit && pivot != 0) [[unlikely]] {
#pragma unroll
    for (int j = 0; j < kUnit; ++j)
      accumulate<kStatistic>(packs[j / kWidth], s[j], scale, j < count ? pivot : 0);
  } else {
#pragma unroll
    for (int j = 0; j < kUnit; ++j) accumulate<kStatistic>(packs[j / kWidth], s[j], scale, pivot);
  }
  if constexpr (kBytes == 8) packs[2] = packs[2] + packs[3];
  if constexpr (kBytes >= 4) packs[0] = packs[0] + packs[1];
  if constexpr (kBytes == 8) packs[0] = packs[0] + packs[2];
  return packs[0];
}

}  // namespace normkit::cuda
