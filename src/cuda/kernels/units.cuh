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

/// What a kernel knows of its tensors when it is compiled.
template <bool kQuick>
struct Unformed {
  static constexpr bool kIsQuick = kQuick;
  static constexpr RowForm kForm = {RowForm::Kind::either, 0, ~0U};
  using Element = void;
};

/// As `UnitPlan::form`.
template <class Norm, int kNumber>
struct Formed {
  static constexpr bool kIsQuick = true;
  static constexpr RowForm kForm = row_forms<Norm>()[kNumber / 2];
  using Element = std::conditional_t<kNumber % 2 == 0, Float16, BFloat16>;
};

/// Calls `function(Formed())`. One kernel has all the forms, which so share the careful path's
/// code.
template <class Norm, int kFirst = 0, int kEnd = 2 * static_cast<int>(row_forms<Norm>().size()),
          class Function>
NORMKIT_DEVICE void with_form(int number, const Function& function) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  if constexpr (kMiddle == kFirst) {
    function(Formed<Norm, kFirst>());
  } else if (number < kMiddle) {
    with_form<Norm, kFirst, kMiddle>(number, function);
  } else {
    with_form<Norm, kMiddle, kEnd>(number, function);
  }
}

/// A thread's kUnits units of a row.
template <class C, class Norm, class Tensors, int kUnits>
class UnitRow {
  using Element = typename Tensors::Element;
  static constexpr RowForm::Kind kKind = Tensors::kForm.kind;
  static constexpr std::uint32_t kNeeds = Tensors::kForm.needs;
  static constexpr std::uint32_t kPossible = Tensors::kForm.roles();
  static constexpr std::uint32_t kWide = Tensors::kForm.wide;
  static constexpr std::uint32_t kLoose = Tensors::kForm.loose_roles();
  static constexpr std::uint32_t kGates = Tensors::kForm.gates;

 public:
  static constexpr bool kIsQuick = Tensors::kIsQuick;
  static constexpr bool kIsFormed = !std::is_void_v<Element>;

  Index number;
  int length;  ///< 0 for a spare team, which stays for the shuffles.

  /// The thread's units start at column `first`, and lie `span` apart.
  NORMKIT_DEVICE UnitRow(const Norm& problem, const UnitPlan& plan, Index row, bool exists,
                         int first, int span)
      : number(exists ? row : 0),
        length(exists ? static_cast<int>(problem.length) : 0),
        problem_(problem),
        plan_(plan),
        digits_(plan.digits.of(problem, number)),
        first_(first),
        span_(span) {}

  [[nodiscard]] NORMKIT_DEVICE int column(int k) const { return first_ + (k * span_); }

  [[nodiscard]] NORMKIT_DEVICE bool has(int role) const {
    return (kNeeds & bit_of(role)) != 0 || (plan_.roles & kPossible & bit_of(role)) != 0;
  }
  [[nodiscard]] NORMKIT_DEVICE bool is_packed(int role) const {
    return kIsFormed || (plan_.packed & bit_of(role)) != 0;
  }
  [[nodiscard]] NORMKIT_DEVICE Index stride(int role) const {
    return problem_.reduced()[0].stride[role];
  }
  [[nodiscard]] NORMKIT_DEVICE Statistic statistic() const {
    if (kKind != RowForm::Kind::either)
      return kKind == RowForm::Kind::centred ? Statistic::moments : Statistic::l2_norm;
    if (kIsFormed) return problem_.rule.centres() ? Statistic::moments : Statistic::l2_norm;
    return problem_.rule.statistic;
  }
  [[nodiscard]] NORMKIT_DEVICE bool activates() const {
    return !kIsFormed && problem_.epilogue.has_activation();
  }
  [[nodiscard]] NORMKIT_DEVICE bool activates(int operand) const {
    return kIsFormed ? (kGates & bit_of(operand)) != 0
                     : problem_.neighbours.form(operand).has_activation();
  }
  [[nodiscard]] NORMKIT_DEVICE bool scales_x() const {
    return kIsFormed ? activates(kXScale) : problem_.neighbours.scales_x;
  }
  [[nodiscard]] NORMKIT_DEVICE bool rotates() const {
    return kIsFormed ? has(kCos) : problem_.neighbours.pairs != 0;
  }

  [[nodiscard]] NORMKIT_DEVICE std::byte* start(int role) const {
    return kIsQuick ? start_by_digits(role)
                    : moved(static_cast<std::byte*>(problem_.operands[role].data), role,
                            problem_.kept().offset(role, number));
  }

  /// Asks at once for all that a form reads from memory and not from a cache.
  NORMKIT_DEVICE void hold() {
    for_each_role<kHeld>([&](int role) {
#pragma unroll
      for (int k = 0; k < kUnits; ++k)
        held_[role][k] = fetch(role, start(role), column(k), has(role) ? length : 0);
    });
  }

  /// Units from number `first`. One beyond the row's end gives zeros.
  template <int kCount>
  [[nodiscard]] NORMKIT_DEVICE std::array<UnitOf<C>, kCount> load(int role, int first) const {
    if ((kHeld & bit_of(role)) == 0)
      return load_from<kCount>(role, start(role), column(first), length);
    std::array<UnitOf<C>, kCount> values;
    with_type(role, [&]<class T>(T) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        Pack<T, kUnit> pack;
        memcpy(&pack, &held_[role][first + k], sizeof pack);
        values[k] = pack.values();
      }
    });
    return values;
  }

  [[nodiscard]] NORMKIT_DEVICE UnitOf<C> load(int role, int k) const { return load<1>(role, k)[0]; }

  [[nodiscard]] NORMKIT_DEVICE UnitOf<C> load_column(int role, int own) const {
    return load_from<1>(role, start(role), own, length)[0];
  }

  /// With kRounds the values become what has been stored.
  template <int kCount, bool kRounds = false>
  NORMKIT_DEVICE void store(int role, UnitOf<C>* values, int first = 0) const {
    std::byte* const to = start(role);
    if (kIsQuick || is_packed(role)) {
      with_type(role, [&]<class T>(T) {
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          const auto pack = Pack<T, kUnit>::of(values[k].data());
          if (column(first + k) < length)
            pack.store(reinterpret_cast<T*>(stepped(to, column(first + k), sizeof(T))));
          if constexpr (kRounds) values[k] = pack.values();
        }
      });
    } else {
      const DType dtype = problem_.operands[role].dtype;
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        scatter<C>(values[k], moved(to, role, column(first + k) * stride(role)), dtype,
                   stride(role), length - column(first + k));
      if constexpr (kRounds) round<kCount>(dtype, values);
    }
  }

  NORMKIT_DEVICE void store(int role, UnitOf<C> values, int k) const { store<1>(role, &values, k); }

  template <int kCount>
  static NORMKIT_DEVICE void round(DType dtype, UnitOf<C>* values) {
    with_dtype(dtype, [&]<class T>(T) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) values[k] = Pack<T, kUnit>::of(values[k].data()).values();
    });
  }

  /// Applies an operand's offset and activation, or the weight's offset.
  NORMKIT_DEVICE void shape(int role, UnitOf<C>& values, UnitOf<C>* slopes = nullptr) const {
    const Epilogue& form = role == kWeight ? problem_.epilogue : problem_.neighbours.form(role);
    if ((kGates & bit_of(role)) == 0 && form.has_offset()) {
#pragma unroll
      for (C& value : values) value = add_offset(value, form);
    }
    if (role == kWeight || !activates(role)) return;
    if constexpr (kIsFormed) {
      if (slopes != nullptr) find_silu_slopes(*slopes = values);
      activate_inline(values);
    } else {
      if (slopes != nullptr) find_slopes<kIsQuick>(form, *slopes = values);
      activate_quickly<kIsQuick>(form, values);
    }
  }

  /// As `position_of`.
  [[nodiscard]] NORMKIT_DEVICE Index position() const {
    if (!has(kPositions)) return 0;
    const Index own = problem_.operands[kPositions].dtype == DType::int32
                          ? *reinterpret_cast<const std::int32_t*>(start(kPositions))
                          : *reinterpret_cast<const std::int64_t*>(start(kPositions));
    return own >= 0 && own < problem_.neighbours.positions ? own : -1;
  }

  /// Of kCos or kSin, from the pair with this number.
  [[nodiscard]] NORMKIT_DEVICE UnitOf<C> angles(int role, Index position, int pair) const {
    return load_from<1>(role, start_of_angles(role, position), pair,
                        static_cast<int>(problem_.neighbours.pairs))[0];
  }

  /// Replaces a unit by its rotation, forwards or back. `other(column)` gives another unit of the
  /// row. All of the unit's pairs are rotated, or none.
  template <class Other>
  NORMKIT_DEVICE void rotate(UnitOf<C>& own, int at, Index position, C direction,
                             const Other& other) const {
    const auto pairs = static_cast<int>(problem_.neighbours.pairs);
    if (position < 0) own = filled_with<kUnit>(std::numeric_limits<C>::quiet_NaN());
    if (position < 0 || at >= min(2 * pairs, length)) return;
    if (!problem_.neighbours.is_interleaved) {
      const bool is_second = at >= pairs;
      const int first = at - (is_second ? pairs : 0);
      const UnitOf<C> cos = angles(kCos, position, first);
      const UnitOf<C> sin = angles(kSin, position, first);
      const UnitOf<C> partner = other(is_second ? first : first + pairs);
      const C sign = is_second ? direction : -direction;
#pragma unroll
      for (int j = 0; j < kUnit; ++j) own[j] = fma(own[j], cos[j], partner[j] * sign * sin[j]);
      return;
    }
    const auto half_of = [&](int role) {
      std::array<C, kUnit / 2> values;
      if (is_packed(role)) {
        with_type(role, [&]<class T>(T) {
          const auto* const table = reinterpret_cast<const T*>(start_of_angles(role, position));
          values = Pack<T, kUnit / 2>::load(table + (at / 2)).values();
        });
      } else {
        const UnitOf<C> whole = angles(role, position, at / 2);
        memcpy(&values, &whole, sizeof values);
      }
      return values;
    };
    const auto cos = half_of(kCos);
    const auto sin = half_of(kSin);
#pragma unroll
    for (int j = 0; j < kUnit; j += 2) {
      const C sine = direction * sin[j / 2];
      const C turned = fma(own[j], cos[j / 2], -(own[j + 1] * sine));
      own[j + 1] = fma(own[j + 1], cos[j / 2], own[j] * sine);
      own[j] = turned;
    }
  }

  /// The same for any pairs, from a row in memory.
  [[nodiscard]] NORMKIT_DEVICE UnitOf<C> rotate_by_element(int at, Index position, C direction,
                                                           Operand row, Index step) const {
    if (position < 0)
      return filled_with<kUnit>(at < length ? std::numeric_limits<C>::quiet_NaN() : 0);
    const Neighbours& neighbours = problem_.neighbours;
    const auto table = [&](int role) -> Operand {
      return {start_of_angles(role, position), problem_.operands[role].dtype};
    };
    const Rotation rotation = {{row, table(kCos), table(kSin)},
                               {step, stride(kCos), stride(kSin)},
                               static_cast<int>(neighbours.pairs),
                               neighbours.is_interleaved};
    UnitOf<C> values{};
#pragma unroll 1
    for (int j = 0; j < min(kUnit, length - at); ++j) {
      const C value = rotate_element(rotation, at + j, direction);
#pragma unroll
      for (int i = 0; i < kUnit; ++i) values[i] = i == j ? value : values[i];
    }
    return values;
  }

  /// Asks L2 for each stream's own row, or for the one ahead.
  NORMKIT_DEVICE void prefetch_streams(const Team& team, bool is_ahead) const {
    const int own = team.lane * kUnits * kUnit;
    if (own >= length) return;
    for_each_role<kStreamed>([&](int role) {
      if ((plan_.streams & bit_of(role)) != 0)
        prefetch(stepped(start_by_digits(role), 1,
                         (is_ahead ? plan_.tensors[role].ahead : 0) + (own * element_bytes(role))));
    });
  }

 private:
  static constexpr bool kIsBackward = std::is_same_v<Norm, Gradients>;
  /// A forward pass only writes the sum.
  static constexpr std::uint32_t kInputs =
      kPossible & (bit_of(kAddend, kXScale, kYScale, kYShift) |
                   (kIsBackward ? bit_of(kDy, kDsum) : bit_of(kResidual)) |
                   ((kNeeds & bit_of(kResidual)) != 0 ? 0 : bit_of(kX)));
  /// One unit to a thread is for few rows, whose parameters may be far away too.
  static constexpr std::uint32_t kParameters = kUnits == 1 ? kPossible & bit_of(kWeight, kBias) : 0;
  static constexpr std::uint32_t kStreamed = kInputs | kParameters;
  static constexpr std::uint32_t kHeld = kIsFormed ? (kInputs & ~kLoose) | kParameters : 0;

  /// A unit as it lies in memory; only float32 fills it.
  using Raw = std::array<uint4, 2>;

  template <std::uint32_t kRoles, class Visit>
  static NORMKIT_DEVICE void for_each_role(const Visit& visit) {
    if constexpr (kRoles != 0) {
      visit(std::integral_constant<int, std::countr_zero(kRoles)>());
      for_each_role<kRoles&(kRoles - 1)>(visit);
    }
  }

  [[nodiscard]] NORMKIT_DEVICE bool is_wide(int role) const {
    return (kWide & bit_of(role)) != 0 || (plan_.wide & kLoose & bit_of(role)) != 0;
  }
  [[nodiscard]] NORMKIT_DEVICE int element_bytes(int role) const {
    return !kIsFormed ? bytes_of(problem_.operands[role].dtype) : is_wide(role) ? 4 : 2;
  }
  [[nodiscard]] NORMKIT_DEVICE std::byte* moved(std::byte* from, int role, Index elements) const {
    return from + (elements * element_bytes(role));
  }

  [[nodiscard]] NORMKIT_DEVICE std::byte* start_by_digits(int role) const {
    return start_of_row(plan_.tensors[role], digits_);
  }
  [[nodiscard]] NORMKIT_DEVICE std::byte* start_of_angles(int role, Index position) const {
    return moved(start(role), role, position * problem_.neighbours.position_stride[role - kCos]);
  }

  [[nodiscard]] NORMKIT_DEVICE Raw fetch(int role, std::byte* from, int own, int end) const {
    Raw raw{};
    const auto* const words =
        reinterpret_cast<const uint4*>(stepped(from, own, element_bytes(role)));
    if (own < end) raw[0] = words[0];
    if (own < end && is_wide(role)) raw[1] = words[1];
    return raw;
  }

  template <int kCount>
  [[nodiscard]] NORMKIT_DEVICE std::array<UnitOf<C>, kCount> load_from(int role, std::byte* from,
                                                                       int first, int end) const {
    std::array<UnitOf<C>, kCount> values;
    const DType dtype = problem_.operands[role].dtype;
    const auto own = [&](int k) { return first + (k * span_); };
    if (is_packed(role)) {
      with_type(role, [&]<class T>(T) {
        std::array<Pack<T, kUnit>, kCount> packs{};
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          if (own(k) < end)
            packs[k] = Pack<T, kUnit>::load(reinterpret_cast<T*>(stepped(from, own(k), sizeof(T))));
        }
#pragma unroll
        for (int k = 0; k < kCount; ++k) values[k] = packs[k].values();
      });
    } else if (kIsQuick) {
      const C value = read_float<C>(from, dtype, 0);
#pragma unroll
      for (int k = 0; k < kCount; ++k) values[k] = filled_with<kUnit>(own(k) < end ? value : C{0});
    } else {
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        values[k] =
            gather<C>(moved(from, role, own(k) * stride(role)), dtype, stride(role), end - own(k));
    }
    return values;
  }

  template <class Function>
  NORMKIT_DEVICE void with_type(int role, const Function& function) const {
    if (kIsFormed && is_wide(role)) {
      function(C());
    } else {
      with_dtype(problem_.operands[role].dtype, function);
    }
  }

  template <class Function>
  static NORMKIT_DEVICE void with_dtype(DType dtype, const Function& function) {
    if constexpr (kIsFormed) {
      function(Element());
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
  int first_;
  int span_;
  std::array<std::array<Raw, kUnits>, kIsFormed ? std::bit_width(kHeld) : 1> held_;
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
template <Statistic kStatistic, int kBytes, bool kIsWholeOrEmpty, class C>
NORMKIT_DEVICE Sums<C> sum_unit(const UnitOf<C>& s, int count, C scale, C pivot) {
  constexpr int kWidth = kPackBytes / kBytes;
  std::array<Sums<C>, kUnit / kWidth> packs;
  // Zeros follow a row's end, and count only once a pivot is taken from them.
  if (kIsWholeOrEmpty && count <= 0) pivot = 0;
  if (!kIsWholeOrEmpty && kStatistic == Statistic::moments && count < kUnit && pivot != 0)
      [[unlikely]] {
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
