// Rows with any neighbours, in registers. Each stage of the formula is a branch that all threads
// take alike, over all of a thread's units: load and prologue, the statistic, weight and bias,
// scale and shift, the activation, the rotation, rounding, and quantizing.
//
// A warp has neighbouring units, a thread every 32nd of them. A row is summed as one binary tree of
// its packs, as the plain kernels do, so y has their bits and those of any team.
#pragma once

#include "cuda/kernels/quantize.cuh"

namespace normkit::cuda {

NORMKIT_DEVICE Index row_of(const Team& team) {
  const int teams = team.size > kWarp ? 1 : static_cast<int>(blockDim.x) >> log2_of(team.size);
  return (static_cast<Index>(blockIdx.x) * teams) + team.index();
}

// These two find their row again, so that it takes no registers from the quick path.

template <class C>
__device__ __noinline__ void report_row(const Fused& problem, int threads,
                                        const Summary<C> summary) {
  Transform<C> transform;
  if (const Index row = row_of(Team(threads)); row < problem.groups)
    finish_plainly(problem, row, summary, true, transform);
}

/// A row that the quick path has left alone, but for its sum. With a summary, the elements that
/// need no care get the bits that they would have had. The whole block or warp calls this.
template <class C>
__device__ __noinline__ void normalize_carefully(const Fused& problem, int length, int threads,
                                                 const Summary<C> summary) {
  Team team(threads);
  team.sync();
  const Index row = min(row_of(team), problem.groups - 1);
  CarefulResults<C> own(problem, row);
  const bool measures = problem.neighbours.scales_x && needs_exact_products(summary, problem.rule);
  if (problem.neighbours.scales_x) own.measure_and_report(measures ? length : 0, team);
  if (!measures) {
    Transform<C> transform;
    const bool reports = team.lane == 0 && length != 0;
    if (!finish_plainly(problem, row, summary, reports, transform))
      transform = finish_rare(problem, row, summary, reports);
    own.follow(transform);
  }
  own.store(length, team);
}

template <class C, int kUnits, class Tensors>
class FusedRow {
  using Row = UnitRow<C, Fused, Tensors, kUnits>;
  static constexpr bool kIsFormed = Row::kIsFormed;
  /// The units whose operands are in registers together.
  static constexpr int kAtOnce = kUnits > 1 ? 2 : 1;
  using Some = std::array<UnitOf<C>, kAtOnce>;

 public:
  NORMKIT_DEVICE FusedRow(const Fused& problem, const UnitPlan& plan, Team team, Index row)
      : problem_(problem),
        plan_(plan),
        team_(team),
        row_(problem, plan, row, row < problem.groups,
             (((team.lane & -kWarp) * kUnits) + (team.lane & (kWarp - 1))) * kUnit,
             min(team.size, kWarp) * kUnit) {}

  /// Returns the row's length if it has left the row to the careful path, and otherwise 0.
  NORMKIT_DEVICE int run(Summary<C>& summary) {
    if (row_.number < plan_.rows_ahead) row_.prefetch_streams(team_, false);
    await_earlier_kernels();
    row_.hold();
    const Index position = row_.position();
    if (kUnits > 1 && row_.number + plan_.rows_ahead < problem_.groups)
      row_.prefetch_streams(team_, true);
    const bool has_lost_product = load();
    int careful_length = 0;
    if (kIsFormed || !problem_.only_quantizes) {
      summary = summarize(has_lost_product);
      Transform<C> transform;
      bool is_left = !find_plain_transform(problem_.rule, summary, transform) ||
                     (row_.scales_x() && needs_exact_products(summary, problem_.rule));
      const bool is_suspect = modulate(transform);
      if (guards_underflow() || row_.has(kYScale) || row_.has(kYShift))
        is_left |= team_.has_any(is_suspect);
      if (is_left) [[unlikely]]
        std::swap(careful_length, row_.length);
      if (row_.activates()) {
#pragma unroll
        for (UnitOf<C>& unit : values_) activate_quickly<Row::kIsQuick>(problem_.epilogue, unit);
      }
      if (row_.rotates()) rotate(position);
      if (row_.has(kY)) {
        row_.template store<kUnits, true>(kY, values_.data());
      } else {
        Row::template round<kUnits>(problem_.neighbours.y_dtype, values_.data());
      }
    }
    if (row_.has(kValues)) quantize();
    return careful_length;
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE int column(int k) const { return row_.column(k); }
  [[nodiscard]] NORMKIT_DEVICE bool centres() const {
    return row_.statistic() == Statistic::moments;
  }
  [[nodiscard]] NORMKIT_DEVICE bool guards_underflow() const {
    return !centres() && problem_.rule.guards_underflow;
  }

  [[nodiscard]] NORMKIT_DEVICE Some operand(int role, int first) const {
    Some values = row_.template load<kAtOnce>(role, first);
    if (role == kBias || role == kResidual) return values;
#pragma unroll
    for (UnitOf<C>& unit : values) row_.shape(role, unit);
    return values;
  }

  /// Calls `visit(value, k, j)` for element j of kAtOnce units, from number `first`, counted by k.
  template <class Visit>
  NORMKIT_DEVICE void for_each(int first, const Visit& visit) {
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
#pragma unroll
      for (int j = 0; j < kUnit; ++j) visit(values_[first + k][j], k, j);
    }
  }

  /// Leaves s. Returns whether a product has underflowed.
  NORMKIT_DEVICE bool load() {
    const bool adds = row_.has(kResidual);
    values_ = row_.template load<kUnits>(adds ? kAddend : kX, 0);
    bool has_lost_product = false;
#pragma unroll
    for (int first = 0; first < kUnits; first += kAtOnce) {
      if (row_.has(kXScale)) {
        const Some factors = operand(kXScale, first);
        if (adds) {
          const Some terms = operand(kResidual, first);
          for_each(first, [&](C& s, int k, int j) { s = fma(s, factors[k][j], terms[k][j]); });
          continue;
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k)
          has_lost_product |= multiply_unit(values_[first + k], factors[k]);
      } else if (adds) {
        const Some terms = operand(kResidual, first);
        for_each(first, [&](C& s, int k, int j) { s += terms[k][j]; });
      }
    }
    if (adds) row_.template store<kUnits, true>(kX, values_.data());
    return has_lost_product;
  }

  template <class Value>
  NORMKIT_DEVICE Value sum_tree(const std::array<Value, kUnits>& of_unit) {
    return team_.sum_warps(sum_stretches(of_unit, team_.lane, team_.size));
  }

  template <Statistic kStatistic>
  NORMKIT_DEVICE Sums<C> sum(C scale, C pivot, bool is_poisoned) {
    std::array<Sums<C>, kUnits> of_unit;
    const auto sum_as = [&]<int kBytes>() {
#pragma unroll
      for (int k = 0; k < kUnits; ++k)
        of_unit[k] = sum_unit<kStatistic, kBytes, Row::kIsQuick>(
            values_[k], row_.length - column(k), scale, pivot);
    };
    if constexpr (kIsFormed) {
      sum_as.template operator()<(Tensors::kForm.wide & bit_of(kX)) != 0 ? 4 : 2>();
    } else if (sizeof(C) == 4 && problem_.dtype() != DType::float32) {
      sum_as.template operator()<2>();
    } else {
      sum_as.template operator()<sizeof(C)>();
    }
    if (is_poisoned) of_unit[0].sum_of_squares = std::numeric_limits<C>::infinity();
    if constexpr (kStatistic == Statistic::moments) {
      return sum_tree(of_unit);
    } else {
      std::array<C, kUnits> squares;
#pragma unroll
      for (int k = 0; k < kUnits; ++k) squares[k] = of_unit[k].sum_of_squares;
      return {0, sum_tree(squares)};
    }
  }

  /// A lost product is made to look like an overflow, which `needs_exact_products`.
  NORMKIT_DEVICE Summary<C> summarize(bool has_lost_product) {
    const Rule& rule = problem_.rule;
    const C inverse_length = 1 / static_cast<C>(static_cast<int>(problem_.length));
    Summary<C> summary;
    const auto is_settled = [&](const Sums<C>& sums, int pass) {
      return !team_.any(refine(summary, sums, inverse_length, rule, pass) && row_.length != 0);
    };
    if (centres()) {
#pragma unroll 1
      for (int pass = 0;; ++pass) {
        if (is_settled(sum<Statistic::moments>(summary.scale, summary.pivot, has_lost_product),
                       pass))
          return summary;
      }
    }
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const C before = summary.scale;
      if (is_settled(row_.statistic() == Statistic::l1_norm
                         ? sum<Statistic::l1_norm>(1, 0, false)
                         : sum<Statistic::l2_norm>(1, 0, has_lost_product),
                     pass)) [[likely]]
        return summary;
      // A row that needs a scale is read again by the careful path, so its values may be scaled.
      const C change = summary.scale == before ? 1 : summary.scale;
#pragma unroll
      for (int first = 0; first < kUnits; first += kAtOnce)
        for_each(first, [&](C& s, int, int) { s *= change; });
    }
  }

  /// From s to z. Returns false only if no element `needs_care`.
  NORMKIT_DEVICE bool modulate(const Transform<C>& transform) {
    constexpr C kLeast = std::numeric_limits<C>::min();
    bool is_suspect = false;
    bool is_padding = false;
    if (guards_underflow() || (!centres() && row_.has(kYScale)))
      is_suspect = may_underflow(transform, is_padding);
    if (!centres()) {
#pragma unroll
      for (int first = 0; first < kUnits; first += kAtOnce)
        for_each(first, [&](C& s, int, int) { s *= transform.gain; });
    } else {
#pragma unroll
      for (int first = 0; first < kUnits; first += kAtOnce)
        for_each(first, [&](C& s, int, int) {
          s = fma(s - transform.pivot, transform.gain, transform.shift);
        });
    }
    const auto multiply_add = [&](int first, int factor, int term, bool checks) {
      if (!row_.has(factor) && !row_.has(term)) return;
      const Some factors = row_.has(factor) ? operand(factor, first)
                                            : filled_with<kAtOnce>(filled_with<kUnit>(C{1}));
      if (checks)
        for_each(first, [&](C& n, int k, int j) {
          is_suspect |= fabs(n) < kLeast && fabs(factors[k][j]) > kMaxHarmlessWeight;
        });
      if (row_.has(term)) {
        const Some terms = operand(term, first);
        for_each(first, [&](C& n, int k, int j) { n = fma(n, factors[k][j], terms[k][j]); });
      } else {
        for_each(first, [&](C& n, int k, int j) { n *= factors[k][j]; });
      }
      if (checks)
        for_each(first, [&](C& z, int, int) {
          is_suspect |= !(fabs(z) <= std::numeric_limits<C>::max());
        });
    };
#pragma unroll
    for (int first = 0; first < kUnits; first += kAtOnce) {
      multiply_add(first, kWeight, kBias, false);
      multiply_add(first, kYScale, kYShift, true);
    }
    return is_suspect && !is_padding;
  }

  /// A thread's values are padding if they are all 0, which no scale can bring back.
  [[nodiscard]] NORMKIT_DEVICE bool may_underflow(const Transform<C>& transform, bool& is_padding) {
    C least = std::numeric_limits<C>::max();
#pragma unroll
    for (int first = 0; first < kUnits; first += kAtOnce)
      for_each(first, [&](C& s, int, int) { least = fmin(least, fabs(s)); });
    const auto is_tiny = [&](C s) {
      return fabs(s * transform.gain) < std::numeric_limits<C>::min();
    };
    if (!is_tiny(least)) [[likely]]
      return false;
    least = std::numeric_limits<C>::max();
#pragma unroll
    for (int first = 0; first < kUnits; first += kAtOnce)
      for_each(first, [&](C& s, int, int) { least = s == 0 ? least : fmin(least, fabs(s)); });
    is_padding = least == std::numeric_limits<C>::max();
    return is_tiny(least);
  }

  /// For a row whose partners lie two units apart in each thread.
  NORMKIT_DEVICE void rotate_own(Index position) {
#pragma unroll
    for (int k = 0; k < kUnits / 2; ++k) {
      const UnitOf<C> cos = row_.angles(kCos, position, column(k));
      const UnitOf<C> sin = row_.angles(kSin, position, column(k));
#pragma unroll
      for (int j = 0; j < kUnit; ++j) {
        C& second = values_[k + (kUnits / 2)][j];
        const C first = values_[k][j];
        values_[k][j] = fma(first, cos[j], -(second * sin[j]));
        second = fma(second, cos[j], first * sin[j]);
      }
    }
  }

  /// Other partners meet in shared memory.
  NORMKIT_DEVICE void rotate(Index position) {
    if (kIsFormed && kUnits > 1 && !problem_.neighbours.is_interleaved && team_.size <= kWarp &&
        problem_.neighbours.pairs == column(kUnits / 2) - column(0) && !team_.any(position < 0))
      return rotate_own(position);
    using Unit = Pack<C, kUnit>;
    const bool fills_units = Row::kIsQuick || problem_.neighbours.pairs % kUnit == 0;
    C* const shared = reinterpret_cast<C*>(dynamic_shared_memory()) +
                      (team_.index() * team_.size * kUnits * kUnit);
    if (!fills_units || !problem_.neighbours.is_interleaved) {
#pragma unroll
      for (int k = 0; k < kUnits; ++k) Unit{values_[k]}.store(shared + column(k));
      team_.sync();
    }
#pragma unroll
    for (int k = 0; k < kUnits; ++k) {
      if (fills_units) {
        row_.rotate(values_[k], column(k), position, 1,
                    [&](int other) { return Unit::load(shared + other).values(); });
      } else {
        values_[k] = row_.rotate_by_element(column(k), position, 1, {shared, kDTypeOf<C>}, 1);
      }
    }
  }

  NORMKIT_DEVICE void quantize() {
    std::array<LargestBits<C>, kUnits> largest;
#pragma unroll
    for (int k = 0; k < kUnits; ++k) {
      if (!Row::kIsQuick && problem_.length % kUnit != 0) {
#pragma unroll
        for (int j = 0; j < kUnit; ++j)
          values_[k][j] = column(k) + j < row_.length ? values_[k][j] : 0;
      }
      if (column(k) < row_.length) largest[k] = LargestBits<C>::of(values_[k]);
    }
    const std::array bytes =
        quantize_units(values_, find_divisors(largest), largest, problem_.operands[kValues].dtype);
    std::byte* const values = row_.start(kValues);
#pragma unroll
    for (int k = 0; k < kUnits; ++k) {
      if (Row::kIsQuick || row_.is_packed(kValues)) {
        if (column(k) < row_.length) *reinterpret_cast<uint2*>(values + column(k)) = bytes[k];
      } else {
#pragma unroll 1
        for (int j = 0; j < min(kUnit, row_.length - column(k)); ++j)
          values[(column(k) + j) * row_.stride(kValues)] =
              static_cast<std::byte>((j < 4 ? bytes[k].x : bytes[k].y) >> (8 * (j % 4)));
      }
    }
  }

  /// And writes them as the scales.
  NORMKIT_DEVICE std::array<float, kUnits> find_divisors(
      const std::array<LargestBits<C>, kUnits>& largest) {
    if (!row_.has(kScales))
      return filled_with<kUnits>(*static_cast<const float*>(problem_.operands[kGivenScale].data));
    const Neighbours& neighbours = problem_.neighbours;
    const bool is_whole = neighbours.block == problem_.length;
    // A block has at least four lanes, so each of those can find the divisor of one k.
    const int lanes = static_cast<int>(neighbours.block) / kUnit;
    const int own_k = team_.lane % kUnits;
    LargestBits<C> own;
    bool writes = team_.lane == 0 && row_.length != 0;
    int number = 0;
    if (is_whole) {
#pragma unroll
      for (const LargestBits<C> of_unit : largest) own = own + of_unit;
      own = team_.sum(own);
    } else {
      if constexpr (kUnits == 1) {
        own = largest[0] + exchange(largest[0], 1);
        own = own + exchange(own, 2);
      } else {
        own = trade(largest, team_.lane);
      }
      if (lanes > 4) own = own + exchange(own, 4);
      if (lanes > 8) own = own + exchange(own, 8);
      writes = (team_.lane & (lanes - 1)) < kUnits && column(own_k) - (own_k * kUnit) < row_.length;
      number = column(own_k) >> log2_of(lanes * kUnit);
    }
    const DType dtype = problem_.operands[kScales].dtype;
    const float divisor = divisor_of_block(own.magnitude(), neighbours.min_amax,
                                           problem_.operands[kValues].dtype, dtype);
    if (writes) write_scale({row_.start(kScales), dtype}, number * row_.stride(kScales), divisor);
    std::array<float, kUnits> divisors = {divisor};
#pragma unroll
    for (int k = 0; k < kUnits && kUnits > 1; ++k)
      divisors[k] = __shfl_sync(kWholeWarp, divisor, k, kUnits);
    return divisors;
  }

  const Fused& problem_;
  const UnitPlan& plan_;
  Team team_;
  Row row_;
  std::array<UnitOf<C>, kUnits> values_;
};

/// It has the forms from kFirst to before kEnd, or else takes tensors that have none.
template <class C, int kUnits, bool kIsQuick, int kFirst, int kEnd>
__global__ void __launch_bounds__(resident_unit_threads(kUnits, kIsQuick, kEnd - 1))
    fused_rows(const __grid_constant__ UnitPlan plan, const __grid_constant__ Fused problem) {
  const Team team(plan.team);
  Summary<C> summary;
  int left = 0;
  const auto run = [&]<class Tensors>(Tensors) {
    left = FusedRow<C, kUnits, Tensors>(problem, plan, team, row_of(team)).run(summary);
  };
  if constexpr (kEnd != 0) {
    with_form<Fused, kFirst, kEnd>(plan.form, run);
  } else {
    run(Unformed<kIsQuick>());
  }
  if (problem.has_report() && team.lane == 0 && left == 0) report_row(problem, plan.team, summary);
  if (team.any(left != 0)) [[unlikely]]
    normalize_carefully<C>(problem, left, plan.team, summary);
}

template <class C, int kUnits, bool kIsQuick, int kFirst = 0, int kEnd = 0>
void launch_rows_as(const Fused& problem, const UnitPlan& plan, const Queue& queue) {
  launch(fused_rows<C, kUnits, kIsQuick, kFirst, kEnd>,
         {plan.blocks, plan.block, plan.shared_bytes}, queue, plan, problem);
}

}  // namespace normkit::cuda
