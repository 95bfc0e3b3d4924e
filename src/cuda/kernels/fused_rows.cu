// Rows with any neighbours, in registers. Each stage of the formula is a branch that all threads
// take alike, over all of a thread's units: load and prologue, the statistic, weight and bias,
// scale and shift, the activation, the rotation, rounding, and quantizing.
//
// A warp has neighbouring units, a thread every 32nd of them. A row is summed as one binary tree of
// its packs, as the plain kernels do, so y has their bits and those of any team.
#include "cuda/kernels/quantize.cuh"

namespace normkit::cuda {
namespace {

/// A row that the quick path has left alone, but for its sum. With a summary, the elements that
/// need no care get the bits that they would have had. The whole block or warp calls this.
template <class C>
__device__ __noinline__ void normalize_carefully(const Fused& problem, Index row, int length,
                                                 int threads, const Summary<C> summary) {
  Team team(threads);
  team.sync();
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
  using Row = UnitRow<C, Fused, Tensors>;
  static constexpr bool kIsLean = Row::kIsLean;
  /// The units whose operands are in registers together.
  static constexpr int kAtOnce = kUnits > 1 ? 2 : 1;
  using Some = std::array<UnitOf<C>, kAtOnce>;

 public:
  NORMKIT_DEVICE FusedRow(const Fused& problem, const UnitPlan& plan, Team team, Index row)
      : problem_(problem),
        plan_(plan),
        team_(team),
        row_(problem, plan, row, row < problem.groups),
        span_(min(team.size, kWarp) * kUnit),
        first_((((team.lane / kWarp) * kWarp * kUnits) + (team.lane % kWarp)) * kUnit) {}

  NORMKIT_DEVICE void run() {
    if (plan_.rows_ahead == 0 || row_.number < plan_.rows_ahead) row_.prefetch_streams(team_);
    await_earlier_kernels();
    const bool has_lost_product = load();
    if (const Index ahead = row_.number + plan_.rows_ahead; plan_.rows_ahead != 0)
      Row(problem_, plan_, ahead, ahead < problem_.groups).prefetch_streams(team_);
    int careful_length = 0;
    Summary<C> summary;
    if (kIsLean || !problem_.only_quantizes) {
      summary = summarize(has_lost_product);
      Transform<C> transform;
      bool is_left = !find_plain_transform(problem_.rule, summary, transform) ||
                     (!kIsLean && problem_.neighbours.scales_x &&
                      needs_exact_products(summary, problem_.rule));
      const bool is_suspect = modulate(transform);
      if (problem_.rule.guards_underflow || row_.has(kYScale) || row_.has(kYShift))
        is_left |= team_.has_any(is_suspect);
      if (is_left) [[unlikely]]
        std::swap(careful_length, row_.length);
      if (team_.lane == 0 && row_.length != 0 && (row_.has(kMean) || row_.has(kRstd))) {
        for_each_output(
            {static_cast<double>(summary.pivot) + summary.offset, summary.variance, transform.gain},
            problem_.rule, [&](int role, double value) {
              if (row_.has(role))
                write_statistic(problem_.operands[role].data, problem_.operands[role].dtype,
                                row_.offset(role), value);
            });
      }
      if (!kIsLean && problem_.epilogue.has_activation()) {
#pragma unroll
        for (UnitOf<C>& unit : values_) activate_quickly<Row::kIsQuick>(problem_.epilogue, unit);
      }
      if (!kIsLean && problem_.neighbours.pairs != 0) rotate();
      if (row_.has(kY)) {
        row_.template store<kUnits, true>(kY, values_.data(), columns_from(0));
      } else {
        Row::template round<kUnits>(problem_.neighbours.y_dtype, values_.data());
      }
    }
    if (row_.has(kValues)) quantize();
    if (team_.any(careful_length != 0)) [[unlikely]]
      normalize_carefully<C>(problem_, row_.number, careful_length, team_.size, summary);
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE int column(int k) const { return first_ + (k * span_); }
  [[nodiscard]] NORMKIT_DEVICE auto columns_from(int first) const {
    return [this, first](int k) { return column(first + k); };
  }

  [[nodiscard]] NORMKIT_DEVICE Some operand(int role, int first) const {
    Some values = row_.template load<kAtOnce>(role, columns_from(first));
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
    values_ = row_.template load<kUnits>(adds ? kAddend : kX, columns_from(0));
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
    if (adds) row_.template store<kUnits, true>(kX, values_.data(), columns_from(0));
    return has_lost_product;
  }

  /// The tree's levels over a warp's lanes come before those over k, so lanes first trade units.
  template <class Value>
  NORMKIT_DEVICE Value sum_tree(std::array<Value, kMaxUnits> of_unit) {
    const auto trade = [&](const Value& low, const Value& high, int distance) {
      const bool is_high = (team_.lane & distance) != 0;
      return (is_high ? high : low) + exchange(is_high ? low : high, distance);
    };
    Value sum = trade(trade(of_unit[0], of_unit[1], 1), trade(of_unit[2], of_unit[3], 1), 2);
#pragma unroll
    for (int distance = 4; distance < kWarp; distance *= 2) {
      if (distance < team_.size) sum = sum + exchange(sum, distance);
    }
    sum = sum + exchange(sum, 1);
    return team_.sum_warps(sum + exchange(sum, 2));
  }

  template <class Value>
  NORMKIT_DEVICE Value sum_tree(std::array<Value, 1> of_unit) {
    return team_.sum(of_unit[0]);
  }

  template <Statistic kStatistic>
  NORMKIT_DEVICE Sums<C> sum(C scale, C pivot, bool is_poisoned) {
    std::array<Sums<C>, kUnits> of_unit;
    const auto sum_as = [&]<int kBytes>() {
#pragma unroll
      for (int k = 0; k < kUnits; ++k)
        of_unit[k] =
            sum_unit<kStatistic, kBytes>(values_[k], row_.length - column(k), scale, pivot);
    };
    if constexpr (kIsLean) {
      sum_as.template operator()<sizeof(std::conditional_t<kIsLean, Tensors, C>)>();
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
    int pass = 0;
    // The usual first passes need no frame.
    if (kIsLean || rule.statistic == Statistic::l2_norm) {
      if (is_settled(sum<Statistic::l2_norm>(1, 0, has_lost_product), pass++)) [[likely]]
        return summary;
    }
#pragma unroll 1
    for (;; ++pass) {
      Sums<C> sums = kIsLean ? sum<Statistic::l2_norm>(summary.scale, 0, false)
                     : rule.statistic == Statistic::l1_norm
                         ? sum<Statistic::l1_norm>(summary.scale, 0, false)
                         : sum<Statistic::moments>(summary.scale, summary.pivot, has_lost_product);
      if (!rule.centres()) sums.sum = 0;
      if (is_settled(sums, pass)) return summary;
    }
  }

  /// From s to z. Returns false only if no element `needs_care`.
  NORMKIT_DEVICE bool modulate(const Transform<C>& transform) {
    constexpr C kLeast = std::numeric_limits<C>::min();
    const bool centres = !kIsLean && problem_.rule.centres();
    bool is_suspect = false;
    if (problem_.rule.guards_underflow || (!centres && row_.has(kYScale)))
      is_suspect = may_underflow(transform);
    if (!centres) {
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
    return is_suspect;
  }

  [[nodiscard]] NORMKIT_DEVICE bool may_underflow(const Transform<C>& transform) {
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
    return is_tiny(least);
  }

  /// Partners meet in shared memory.
  NORMKIT_DEVICE void rotate() {
    using Unit = Pack<C, kUnit>;
    const bool fills_units = Row::kIsQuick || problem_.neighbours.pairs % kUnit == 0;
    C* const shared = reinterpret_cast<C*>(dynamic_shared_memory()) +
                      (team_.index() * team_.size * kUnits * kUnit);
    const Index position = row_.position();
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
    const Neighbours& neighbours = problem_.neighbours;
    const DType dtype = problem_.operands[kValues].dtype;
    const Operand& scales = problem_.operands[kScales];
    std::array<C, kUnits> largest;
#pragma unroll
    for (int k = 0; k < kUnits; ++k) {
      if (!Row::kIsQuick && problem_.length % kUnit != 0) {
#pragma unroll
        for (int j = 0; j < kUnit; ++j)
          values_[k][j] = column(k) + j < row_.length ? values_[k][j] : 0;
      }
      largest[k] = column(k) < row_.length ? largest_magnitude(values_[k]) : 0;
    }
    std::byte* const values = row_.address(kValues, row_.offset(kValues));
    const auto store = [&](int k, const Quantizer& quantizer) {
      if (column(k) >= row_.length) return;
      const uint2 bytes = quantizer.bytes_of(values_[k], largest[k], dtype);
      if (Row::kIsQuick || row_.is_packed(kValues)) {
        *reinterpret_cast<uint2*>(values + column(k)) = bytes;
      } else {
#pragma unroll 1
        for (int j = 0; j < min(kUnit, row_.length - column(k)); ++j)
          values[(column(k) + j) * row_.stride(kValues)] =
              static_cast<std::byte>((j < 4 ? bytes.x : bytes.y) >> (8 * (j % 4)));
      }
    };
    const auto divisor_of = [&](Largest<C> of_block) {
      return divisor_of_block(of_block.magnitude, neighbours.min_amax, dtype, scales.dtype);
    };

    if (neighbours.block == problem_.length) {
      float divisor = 0;
      if (row_.has(kScales)) {
        Largest<C> own;
#pragma unroll
        for (const C magnitude : largest) own = own + Largest<C>{magnitude};
        divisor = divisor_of(team_.sum(own));
        if (team_.lane == 0 && row_.length != 0) write_scale(scales, row_.offset(kScales), divisor);
      } else {
        divisor = *static_cast<const float*>(problem_.operands[kGivenScale].data);
      }
      const Quantizer quantizer(divisor);
#pragma unroll
      for (int k = 0; k < kUnits; ++k) store(k, quantizer);
      return;
    }
    // A block has at least four lanes, so each of those can find the divisor of one k.
    const int lanes = static_cast<int>(neighbours.block) / kUnit;
    const auto trade = [&](int k, int distance) {
      return Largest<C>{largest[k]} + Largest<C>{exchange(largest[k], distance)};
    };
    const int own_k = team_.lane % kUnits;
    Largest<C> own;
#pragma unroll
    for (int k = 0; k < kUnits; ++k) {
      Largest<C> of_four = trade(k, 1);
      of_four = of_four + exchange(of_four, 2);
      if (k == own_k) own = of_four;
    }
    if (lanes > 4) own = own + exchange(own, 4);
    if (lanes > 8) own = own + exchange(own, 8);
    const float divisor = divisor_of(own);
    if ((team_.lane & (lanes - 1)) < kUnits && column(own_k) - (own_k * kUnit) < row_.length)
      write_scale(
          scales,
          row_.offset(kScales) + ((column(own_k) >> log2_of(lanes * kUnit)) * row_.stride(kScales)),
          divisor);
#pragma unroll
    for (int k = 0; k < kUnits; ++k)
      store(k, Quantizer(__shfl_sync(kWholeWarp, divisor, k, kUnits)));
  }

  const Fused& problem_;
  const UnitPlan& plan_;
  Team team_;
  Row row_;
  int span_;
  int first_;
  std::array<UnitOf<C>, kUnits> values_;
};

template <int kUnits, class Row>
constexpr int kResidentThreads = resident_unit_threads(kUnits, Row::kIsQuick, Row::kIsLean);

template <class C, int kUnits, class Tensors>
__global__ void __launch_bounds__((kResidentThreads<kUnits, UnitRow<C, Fused, Tensors>>))
    fused_rows(const __grid_constant__ UnitPlan plan, const __grid_constant__ Fused problem) {
  const Team team(plan.team);
  const int teams = team.size > kWarp ? 1 : plan.block >> log2_of(team.size);
  FusedRow<C, kUnits, Tensors>(problem, plan, team,
                               (static_cast<Index>(blockIdx.x) * teams) + team.index())
      .run();
}

}  // namespace

void launch_fused_rows(const Fused& problem, const UnitPlan& plan, const Queue& queue) {
  auto kernel = !plan.is_quick    ? fused_rows<float, kMaxUnits, AnyTensors>
                : plan.units == 1 ? fused_rows<float, 1, QuickTensors>
                                  : fused_rows<float, kMaxUnits, QuickTensors>;
  if (problem.dtype() == DType::float64) kernel = fused_rows<double, 1, AnyTensors>;
  if (plan.is_lean)
    kernel = problem.dtype() == DType::float16 ? fused_rows<float, kMaxUnits, Float16>
                                               : fused_rows<float, kMaxUnits, BFloat16>;
  launch(kernel,
         {.blocks = plan.blocks,
          .threads = plan.block,
          .shared_bytes = plan.shared_bytes,
          .shared_limit = shared_limit(queue.device)},
         queue, plan, problem);
}

}  // namespace normkit::cuda
