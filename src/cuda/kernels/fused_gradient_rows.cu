// The gradients of rows with any neighbours, of any width, type and layout. A team takes row after
// row, while L2 fetches its next one. It keeps a row's x̂ and g in registers from the sums until dx.
// A thread has the same columns in every row, and its own places in shared memory for their sums.
#include "cuda/kernels/units.cuh"

namespace normkit::cuda {
namespace {

/// Σg, Σg·x̂ and Σ|dy|.
template <class C>
struct RowSums : GradientSums<C> {
  C magnitude = 0;

  friend NORMKIT_DEVICE RowSums operator+(const RowSums& a, const RowSums& b) {
    return {{a.plain + b.plain, a.weighted + b.weighted}, a.magnitude + b.magnitude};
  }
};

template <class C, int kUnits>
class RowSumPlaces {
 public:
  static constexpr int kWidth = kPackWidth<C>;

  NORMKIT_DEVICE explicit RowSumPlaces(const UnitPlan& plan) : block_(plan.block) {}

  /// Neighbouring threads' packs are neighbours.
  [[nodiscard]] NORMKIT_DEVICE C* at(int sum, int k, int j,
                                     int thread = static_cast<int>(threadIdx.x)) const {
    const int pack = (((sum * kUnits) + k) * (kUnit / kWidth)) + (j / kWidth);
    return reinterpret_cast<C*>(dynamic_shared_memory()) + (((pack * block_) + thread) * kWidth) +
           (j % kWidth);
  }

  template <class Term>
  NORMKIT_DEVICE void add(int sum, int k, const Term& term) const {
#pragma unroll
    for (int first = 0; first < kUnit; first += kWidth) {
      auto sums = Pack<C, kWidth>::load(at(sum, k, first));
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sums.words[j] = term(first + j, sums.words[j]);
      sums.store(at(sum, k, first));
    }
  }

 private:
  int block_;
};

struct Redoing {
  bool is_needed = false;  ///< By any team that must keep in step.
  bool adds = false;       ///< The quick path has left the row alone, and so its sums too.
  int length = 0;          ///< 0 if this team's row is good.
  Index row = 0;
};

template <class C, int kUnits>
__device__ __noinline__ void redo_row(const Gradients& problem, const UnitPlan& plan,
                                      const Redoing redoing) {
  const auto [is_needed, adds, length, row] = redoing;
  WideCoefficients<C> coefficients;
  const Team team(plan.team);
  differentiate_carefully<C>(problem, row, length, team.size, !team.any(adds), &coefficients);
  const CarefulGradients<C> own(problem, row, coefficients);
#pragma unroll 1
  for (int role = kDweight; role <= kDyShift && adds; ++role) {
#pragma unroll 1
    for (int i = 0; i < kUnits * kUnit && plan.sum_of[role] >= 0; ++i) {
      const int column = ((((i / kUnit) * team.size) + team.lane) * kUnit) + (i % kUnit);
      if (column < length)
        *RowSumPlaces<C, kUnits>(plan).at(plan.sum_of[role], i / kUnit, i % kUnit) +=
            static_cast<C>(static_cast<double>(own.term(role, column)));
    }
  }
}

template <class C, int kUnits, class Tensors>
class GradientRows {
  using Row = UnitRow<C, Gradients, Tensors, kUnits>;
  using Unit = UnitOf<C>;

 public:
  NORMKIT_DEVICE GradientRows(const Gradients& problem, const UnitPlan& plan)
      : problem_(problem), plan_(plan), team_(plan.team), places_(plan) {}

  /// Takes the teams' rows from `turn` on. If it meets one that must be done again, it stops after
  /// that turn.
  NORMKIT_DEVICE Redoing run(Index& turn, Index end) {
    const int teams = plan_.block / plan_.team;
    Redoing redoing;
#pragma unroll 1
    for (; turn < end && !redoing.is_needed; turn += teams) {
      const Index own = turn + team_.index();
      Row row(problem_, plan_, own, own < end, column(0), team_.size * kUnit);
      row.hold();
      normalized_ = row.template load<kUnits>(kX, 0);
      if (own + teams < end) row.prefetch_streams(team_, true);
      redoing = run_row(row);
    }
    return redoing;
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE int column(int k) const {
    return ((k * team_.size) + team_.lane) * kUnit;
  }

  NORMKIT_DEVICE Summary<C> summarize(const Row& row) {
    bool has_lost_product = false;
    if (row.scales_x()) {
#pragma unroll
      for (int k = 0; k < kUnits; ++k) {
        Unit factors = row.load(kXScale, k);
        row.shape(kXScale, factors);
        has_lost_product |= multiply_unit(normalized_[k], factors);
      }
    }
    const Rule& rule = problem_.rule;
    Summary<C> summary;
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const Sums<C> sums = with_statistic(row.statistic(), [&](auto statistic) {
        // A lost product is made to look like an overflow, which `needs_exact_products`.
        Sums<C> own = {0, has_lost_product ? std::numeric_limits<C>::infinity() : 0};
#pragma unroll
        for (int k = 0; k < kUnits; ++k)
          own = own + sum_unit<statistic(), 2, Row::kIsQuick>(
                          normalized_[k], row.length - column(k), summary.scale, summary.pivot);
        return sum_across<statistic()>(team_, own);
      });
      if (!team_.any(refine(summary, sums, inverse_length_, rule, pass) && row.length != 0))
        return summary;
    }
  }

  NORMKIT_DEVICE Redoing run_row(Row& row) {
    const Summary<C> summary = summarize(row);
    const int length = row.length;
    const Rule& rule = problem_.rule;
    Coefficients<C> own = {{}, 0, 1};
    const bool is_plain = start_plainly(summary, rule, own);
    const bool is_left =
        length != 0 && (!is_plain || (row.scales_x() && needs_exact_products(summary, rule)));
    if (is_left) row.length = 0;
    RowSums<C> sums;
#pragma unroll
    for (int k = 0; k < kUnits; ++k) {
      if (column(k) < row.length) sums = sums + weigh(row, k, own);
    }
    sums = team_.sum(sums);
    Coefficients<C> measured = {own, 0, 1};
    finish_coefficients<C, C>(problem_.rule, sums, inverse_length_, measured);
    finish_coefficients<C, C>(problem_.rule, sums, inverse_length_, own);
    if (row.has(kDx) || row.has(kDresidual) || row.has(kDxScale)) {
#pragma unroll
      for (int k = 0; k < kUnits; ++k) {
        if (column(k) < row.length) differentiate(row, k, own);
      }
    }
    const bool is_spoiled =
        is_left || may_be_spoiled(measured, sums.magnitude, row.has(kXScale) ? own.gain : 1);
    return {team_.any(is_spoiled), is_left, is_spoiled ? length : 0, row.number};
  }

  [[nodiscard]] NORMKIT_DEVICE Unit rotated_dy(const Row& row, int k) const {
    const Index pairs = problem_.neighbours.pairs;
    if (!Row::kIsQuick && pairs % kUnit != 0)
      return row.rotate_by_element(column(k), row.position(), -1,
                                   {row.start(kDy), problem_.operands[kDy].dtype}, row.stride(kDy));
    Unit dy = row.load(Row::kIsFormed ? kDy : plan_.dy_role, k);
    if (row.rotates())
      row.rotate(dy, column(k), row.position(), -1,
                 [&](int other) { return row.load_column(kDy, other); });
    return dy;
  }

  /// Adds a · b to an output's sums, or writes it, times the `slopes` of its operand's activation.
  template <class Factor>
  NORMKIT_DEVICE void emit(const Row& row, int role, int k, Unit a, const Factor& b,
                           const Unit* slopes = nullptr) const {
    if (const int sum = plan_.sum_of[role]; sum >= 0 || role < kDxScale)
      return places_.add(sum, k, [&](int j, C total) { return fma(a[j], b[j], total); });
#pragma unroll
    for (int j = 0; j < kUnit; ++j) a[j] *= b[j];
    if (row.activates(role - kDxScale + kXScale)) {
#pragma unroll
      for (int j = 0; j < kUnit; ++j) a[j] *= (*slopes)[j];
    }
    row.store(role, a, k);
  }

  /// Leaves a unit's x̂ and g, and gives the epilogue's gradients.
  NORMKIT_DEVICE RowSums<C> weigh(const Row& row, int k, const Transform<C>& transform) {
    const bool has_activation = row.activates();
    const Uniform<C> one = {1};
    const Unit dy = rotated_dy(row, k);
    Unit& normalized = normalized_[k];
    Unit& g = g_[k] = row.has(kWeight) ? row.load(kWeight, k) : filled_with<kUnit>(C{1});
    row.shape(kWeight, g);
#pragma unroll
    for (C& value : normalized)
      value = fma(value - transform.pivot, transform.gain, transform.shift);
    if (!Row::kIsQuick && column(k) + kUnit > row.length) [[unlikely]] {
#pragma unroll
      for (int j = 0; j < kUnit; ++j)
        normalized[j] = column(k) + j < row.length ? normalized[j] : 0;
    }
    Unit dz = dy;
    if (Row::kIsFormed || problem_.has_neighbours || has_activation) {
      Unit n = row.has(kBias) ? row.load(kBias, k) : Unit{};
#pragma unroll
      for (int j = 0; j < kUnit; ++j) n[j] = fma(normalized[j], g[j], n[j]);
      Unit scale = filled_with<kUnit>(C{1});
      Unit slopes{};
      if (row.has(kYScale)) row.shape(kYScale, scale = row.load(kYScale, k), &slopes);
      if (has_activation || row.has(kDyShift)) pass_back_activation(row, k, n, scale, dz);
      if (row.has(kDyScale)) emit(row, kDyScale, k, dz, n, &slopes);
#pragma unroll
      for (int j = 0; j < kUnit; ++j) {
        dz[j] *= scale[j];
        g[j] *= scale[j];
      }
    }
    if (row.has(kDweight)) emit(row, kDweight, k, dz, normalized);
    if (row.has(kDbias)) emit(row, kDbias, k, dz, one);
    RowSums<C> sums;
#pragma unroll
    for (int j = 0; j < kUnit; ++j) {
      g[j] *= dy[j];
      sums = {{sums.plain + g[j], fma(g[j], normalized[j], sums.weighted)},
              sums.magnitude + fabs(dy[j])};
    }
    return sums;
  }

  /// The slope goes into dz, and into the factors that dy has yet to be multiplied by.
  NORMKIT_DEVICE void pass_back_activation(const Row& row, int k, const Unit& n, const Unit& scale,
                                           Unit& dz) {
    const bool has_activation = row.activates();
    Unit z{};
    Unit slopes{};
    if (row.has(kYShift) && (has_activation || row.activates(kYShift)))
      row.shape(kYShift, z = row.load(kYShift, k), &slopes);
    if (has_activation) {
#pragma unroll
      for (int j = 0; j < kUnit; ++j) z[j] = fma(n[j], scale[j], z[j]);
      find_slopes<Row::kIsQuick>(problem_.epilogue, z);
#pragma unroll
      for (int j = 0; j < kUnit; ++j) {
        dz[j] *= z[j];
        g_[k][j] *= z[j];
      }
    }
    if (row.has(kDyShift)) emit(row, kDyShift, k, dz, Uniform<C>{1}, &slopes);
  }

  NORMKIT_DEVICE void differentiate(const Row& row, int k, const Coefficients<C>& own) {
    Unit& ds = normalized_[k];
    if (row.statistic() == Statistic::l1_norm) {
      ds = row.load(kX, k);
#pragma unroll
      for (C& value : ds) value = sign_of(value);
    }
#pragma unroll
    for (int j = 0; j < kUnit; ++j) ds[j] = fma(ds[j], -own.b, g_[k][j] - own.a) * own.gain;
    if (row.has(kDsum)) {
      const Unit dsum = row.load(kDsum, k);
#pragma unroll
      for (int j = 0; j < kUnit; ++j) ds[j] += dsum[j];
    }
    if (row.has(kDresidual)) row.store(kDresidual, ds, k);
    if (row.has(kXScale)) {
      Unit factors = row.load(kXScale, k);
      Unit slopes{};
      row.shape(kXScale, factors, &slopes);
      if (row.has(kDxScale))
        emit(row, kDxScale, k, ds, row.load(row.scales_x() ? kX : kAddend, k), &slopes);
#pragma unroll
      for (int j = 0; j < kUnit; ++j) ds[j] *= factors[j];
    }
    if (row.has(kDx)) row.store(kDx, ds, k);
  }

  const Gradients& problem_;
  const UnitPlan& plan_;
  Team team_;
  RowSumPlaces<C, kUnits> places_;
  C inverse_length_ = 1 / static_cast<C>(static_cast<int>(problem_.length));
  std::array<Unit, kUnits> normalized_;  ///< First s, and last ds.
  std::array<Unit, kUnits> g_;
};

/// Adds up the teams.
template <class C, int kUnits>
NORMKIT_DEVICE void write_sums(const UnitPlan& plan, int length, C* block_sums) {
  const RowSumPlaces<C, kUnits> places(plan);
  __syncthreads();
#pragma unroll 1
  for (int own = static_cast<int>(threadIdx.x); own < length; own += plan.block) {
    const int k = own / kUnit / plan.team;
    const int lane = (own / kUnit) - (k * plan.team);
#pragma unroll 1
    for (int sum = 0; sum < plan.sum_count; ++sum) {
      CompensatedSum<C> total;
#pragma unroll 2
      for (int thread = lane; thread < plan.block; thread += plan.team)
        total.add(*places.at(sum, k, own % kUnit, thread));
      block_sums[(((static_cast<Index>(sum) * gridDim.x) + blockIdx.x) * length) + own] =
          total.total;
    }
  }
}

template <class C, int kUnits, bool kIsQuick, bool kHasForm>
__global__ void __launch_bounds__(kMaxUnitTeam, 1)
    fused_gradient_rows(const __grid_constant__ UnitPlan plan, void* const block_sums,
                        const __grid_constant__ Gradients problem) {
  const Index segment = quick_divide(blockIdx.x, plan.pieces);
  const Index within = (blockIdx.x - (segment * plan.pieces)) * plan.piece_rows;
  Index turn = (segment * plan.segment) + within;
  const Index end = turn + min(plan.piece_rows, plan.segment - within);
#pragma unroll 1
  for (int sum = 0; sum < plan.sum_count; ++sum) {
#pragma unroll
    for (int k = 0; k < kUnits; ++k)
      RowSumPlaces<C, kUnits>(plan).add(sum, k, [](int, C) { return C{0}; });
  }
  await_earlier_kernels();
#pragma unroll 1
  while (turn < end) {
    Redoing redoing;
    const auto run = [&]<class Tensors>(Tensors) {
      redoing = GradientRows<C, kUnits, Tensors>(problem, plan).run(turn, end);
    };
    if constexpr (kHasForm) {
      with_form<Gradients>(plan.form, run);
    } else {
      run(Unformed<kIsQuick>());
    }
    if (redoing.is_needed) [[unlikely]]
      redo_row<C, kUnits>(problem, plan, redoing);
  }
  write_sums<C, kUnits>(plan, static_cast<int>(problem.length), static_cast<C*>(block_sums));
}

}  // namespace

void launch_fused_gradient_rows(const Gradients& problem, const UnitPlan& plan, void* sums,
                                const Queue& queue) {
  launch(plan.form >= 0                      ? fused_gradient_rows<float, 2, true, true>
         : problem.dtype() == DType::float64 ? fused_gradient_rows<double, 1, false, false>
         : plan.units == kMaxUnits           ? fused_gradient_rows<float, kMaxUnits, true, false>
         : plan.is_quick                     ? fused_gradient_rows<float, 2, true, false>
                                             : fused_gradient_rows<float, 2, false, false>,
         {plan.blocks, plan.block, plan.shared_bytes}, queue, plan, sums, problem);
}

}  // namespace normkit::cuda
