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

/// `adds` is set for a row that the quick path has left alone.
template <class C, int kUnits>
__device__ __noinline__ void redo_row(const Gradients& problem, const UnitPlan& plan, Index row,
                                      int length, bool adds) {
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
  using Row = UnitRow<C, Gradients, Tensors>;
  using Unit = UnitOf<C>;

 public:
  NORMKIT_DEVICE GradientRows(const Gradients& problem, const UnitPlan& plan)
      : problem_(problem), plan_(plan), team_(plan.team), places_(plan) {}

  NORMKIT_DEVICE void run(C* block_sums) {
    const int teams = plan_.block / plan_.team;
    const Index segment = quick_divide(blockIdx.x, plan_.pieces);
    const Index within = (blockIdx.x - (segment * plan_.pieces)) * plan_.piece_rows;
    const Index first = (segment * plan_.segment) + within;
    const Index end = first + min(plan_.piece_rows, plan_.segment - within);
    const auto row_at = [&](Index turn) {
      return Row(problem_, plan_, turn + team_.index(), turn + team_.index() < end);
    };
    row_at(first).prefetch_streams(team_);
#pragma unroll 1
    for (int sum = 0; sum < plan_.sum_count; ++sum) {
#pragma unroll
      for (int k = 0; k < kUnits; ++k) places_.add(sum, k, [](int, C) { return C{0}; });
    }
    await_earlier_kernels();
#pragma unroll 1
    for (Index turn = first; turn < end; turn += teams) {
      Row row = row_at(turn);
      normalized_ = row.template load<kUnits>(kX, [&](int k) { return column(k); });
      row_at(turn + teams).prefetch_streams(team_);
      run_row(row);
    }
    write_sums(block_sums, teams);
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE int column(int k) const {
    return ((k * team_.size) + team_.lane) * kUnit;
  }

  NORMKIT_DEVICE Summary<C> summarize(const Row& row) {
    bool has_lost_product = false;
    if (problem_.neighbours.scales_x) {
#pragma unroll
      for (int k = 0; k < kUnits; ++k) {
        Unit factors = row.load(kXScale, column(k));
        row.shape(kXScale, factors);
        has_lost_product |= multiply_unit(normalized_[k], factors);
      }
    }
    const Rule& rule = problem_.rule;
    Summary<C> summary;
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const Sums<C> sums = with_statistic(rule.statistic, [&](auto statistic) {
        // A lost product is made to look like an overflow, which `needs_exact_products`.
        Sums<C> own = {0, has_lost_product ? std::numeric_limits<C>::infinity() : 0};
#pragma unroll
        for (int k = 0; k < kUnits; ++k)
          own = own + sum_unit<statistic(), 2>(normalized_[k], row.length - column(k),
                                               summary.scale, summary.pivot);
        return sum_across<statistic()>(team_, own);
      });
      if (!team_.any(refine(summary, sums, inverse_length_, rule, pass) && row.length != 0))
        return summary;
    }
  }

  NORMKIT_DEVICE void run_row(Row& row) {
    const Summary<C> summary = summarize(row);
    const int length = row.length;
    const Rule& rule = problem_.rule;
    Coefficients<C> own = {{}, 0, 1};
    const bool is_plain = start_plainly(summary, rule, own);
    const bool is_left =
        length != 0 &&
        (!is_plain || (problem_.neighbours.scales_x && needs_exact_products(summary, rule)));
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
    if (team_.any(is_spoiled)) [[unlikely]]
      redo_row<C, kUnits>(problem_, plan_, row.number, is_spoiled ? length : 0, is_left);
  }

  [[nodiscard]] NORMKIT_DEVICE Unit rotated_dy(const Row& row, int k) const {
    const Index pairs = problem_.neighbours.pairs;
    if (!Row::kIsQuick && pairs % kUnit != 0)
      return row.rotate_by_element(
          column(k), row.position(), -1,
          {row.address(kDy, row.offset(kDy)), problem_.operands[kDy].dtype}, row.stride(kDy));
    Unit dy = row.load(plan_.dy_role, column(k));
    if (pairs != 0)
      row.rotate(dy, column(k), row.position(), -1,
                 [&](int other) { return row.load(kDy, other); });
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
    if (problem_.neighbours.form(role - kDxScale + kXScale).has_activation()) {
#pragma unroll
      for (int j = 0; j < kUnit; ++j) a[j] *= (*slopes)[j];
    }
    row.store(role, a, column(k));
  }

  /// Leaves a unit's x̂ and g, and gives the epilogue's gradients.
  NORMKIT_DEVICE RowSums<C> weigh(const Row& row, int k, const Transform<C>& transform) {
    const bool has_activation = problem_.epilogue.has_activation();
    const Uniform<C> one = {1};
    const Unit dy = rotated_dy(row, k);
    Unit& normalized = normalized_[k];
    Unit& g = g_[k] = row.has(kWeight) ? row.load(kWeight, column(k)) : filled_with<kUnit>(C{1});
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
    if (problem_.has_neighbours || has_activation) {
      Unit n = row.has(kBias) ? row.load(kBias, column(k)) : Unit{};
#pragma unroll
      for (int j = 0; j < kUnit; ++j) n[j] = fma(normalized[j], g[j], n[j]);
      Unit scale = filled_with<kUnit>(C{1});
      Unit slopes{};
      if (row.has(kYScale)) row.shape(kYScale, scale = row.load(kYScale, column(k)), &slopes);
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
    const bool has_activation = problem_.epilogue.has_activation();
    Unit z{};
    Unit slopes{};
    if (row.has(kYShift) && (has_activation || problem_.neighbours.form(kYShift).has_activation()))
      row.shape(kYShift, z = row.load(kYShift, column(k)), &slopes);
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
    if (problem_.rule.statistic == Statistic::l1_norm) {
      ds = row.load(kX, column(k));
#pragma unroll
      for (C& value : ds) value = sign_of(value);
    }
#pragma unroll
    for (int j = 0; j < kUnit; ++j) ds[j] = fma(ds[j], -own.b, g_[k][j] - own.a) * own.gain;
    if (row.has(kDsum)) {
      const Unit dsum = row.load(kDsum, column(k));
#pragma unroll
      for (int j = 0; j < kUnit; ++j) ds[j] += dsum[j];
    }
    if (row.has(kDresidual)) row.store(kDresidual, ds, column(k));
    if (row.has(kXScale)) {
      Unit factors = row.load(kXScale, column(k));
      Unit slopes{};
      row.shape(kXScale, factors, &slopes);
      if (row.has(kDxScale))
        emit(row, kDxScale, k, ds, row.load(problem_.neighbours.scales_x ? kX : kAddend, column(k)),
             &slopes);
#pragma unroll
      for (int j = 0; j < kUnit; ++j) ds[j] *= factors[j];
    }
    if (row.has(kDx)) row.store(kDx, ds, column(k));
  }

  /// Adds up the teams.
  NORMKIT_DEVICE void write_sums(C* block_sums, int teams) const {
    __syncthreads();
    const auto length = static_cast<int>(problem_.length);
#pragma unroll 1
    for (int own = static_cast<int>(threadIdx.x); own < length; own += plan_.block) {
      const int k = own / kUnit / team_.size;
      const int lane = (own / kUnit) - (k * team_.size);
#pragma unroll 1
      for (int sum = 0; sum < plan_.sum_count; ++sum) {
        CompensatedSum<C> total;
#pragma unroll 2
        for (int team = 0; team < teams; ++team)
          total.add(*places_.at(sum, k, own % kUnit, (team * team_.size) + lane));
        block_sums[(((static_cast<Index>(sum) * gridDim.x) + blockIdx.x) * length) + own] =
            total.total;
      }
    }
  }

  const Gradients& problem_;
  const UnitPlan& plan_;
  Team team_;
  RowSumPlaces<C, kUnits> places_;
  C inverse_length_ = 1 / static_cast<C>(static_cast<int>(problem_.length));
  std::array<Unit, kUnits> normalized_;  ///< First s, and last ds.
  std::array<Unit, kUnits> g_;
};

template <class C, int kUnits, class Tensors>
__global__ void __launch_bounds__(kMaxUnitTeam, 1)
    fused_gradient_rows(const __grid_constant__ UnitPlan plan, void* const block_sums,
                        const __grid_constant__ Gradients problem) {
  GradientRows<C, kUnits, Tensors>(problem, plan).run(static_cast<C*>(block_sums));
}

}  // namespace

void launch_fused_gradient_rows(const Gradients& problem, const UnitPlan& plan, void* sums,
                                const Queue& queue) {
  launch(problem.dtype() == DType::float64 ? fused_gradient_rows<double, 1, AnyTensors>
         : !plan.is_quick                  ? fused_gradient_rows<float, 2, AnyTensors>
         : plan.units == 2                 ? fused_gradient_rows<float, 2, QuickTensors>
                                           : fused_gradient_rows<float, kMaxUnits, QuickTensors>,
         {.blocks = plan.blocks,
          .threads = plan.block,
          .shared_bytes = plan.shared_bytes,
          .shared_limit = shared_limit(queue.device)},
         queue, plan, sums, problem);
}

}  // namespace normkit::cuda
