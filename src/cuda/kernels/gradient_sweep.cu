// A `Sweep` of any layout. Each thread keeps the coefficients and parameters that it last needed.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/members.cuh"
#include "cuda/launchers.hpp"

namespace normkit::cuda {
namespace {

template <class C>
NORMKIT_DEVICE C slope_of(const Epilogue& epilogue, C y) {
  if (epilogue.activation == kInlinedActivation)
    return Activations<ScalarMath<C>>::template slope<kInlinedActivation>(y, 0);
  return slope_at(y, epilogue.activation, epilogue.slope_as<C>());
}

template <class T, int kWidth, bool kApplies>
class Walker {
  using C = Compute<T>;
  using Unit = Pack<T, kWidth>;
  using Values = typename Unit::Values;
  using Offsets = std::array<Index, 8>;
  /// Steps whose loads are under way together.
  static constexpr int kAtOnce = sizeof(T) == 8 ? 2 : 4;

 public:
  std::array<GradientSums<double>, kWidth> totals{};

  NORMKIT_DEVICE Walker(const Sweep& sweep, bool runs_across_cells, Index cell)
      : sweep_(sweep),
        runs_across_cells_(runs_across_cells),
        cell_(cell),
        start_(sweep.kept().offsets(cell)) {}

  NORMKIT_DEVICE void walk(Index element, Index end, Index step) {
#pragma unroll 1
    for (; element < end; element += kAtOnce * step) {
      std::array<Unit, kAtOnce> x;
      std::array<Values, kAtOnce> dy;
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (element + (k * step) >= end) break;
        const Offsets at = sweep_.reduced().offsets(element + (k * step));
        x[k] = Unit::load(address(Sweep::x, at));
        dy[k] = load_dy(at);
      }
      std::array<GradientSums<C>, kWidth> sums{};
#pragma unroll 1
      for (int k = 0; k < kAtOnce && element + (k * step) < end; ++k) {
        visit(element + (k * step), x[0], dy[0], sums);
#pragma unroll
        for (int next = 1; next < kAtOnce; ++next) {
          x[next - 1] = x[next];
          dy[next - 1] = dy[next];
        }
      }
#pragma unroll
      for (int i = 0; i < kWidth && !kApplies; ++i)
        totals[i] = totals[i] + GradientSums<double>{sums[i].plain, sums[i].weighted};
    }
  }

  /// Of the unit's element i, if it is the one at `within` its cell.
  [[nodiscard]] NORMKIT_DEVICE Index offset_of(int operand, int i, Index within) const {
    if (runs_across_cells_ && i > 0) return sweep_.kept().offset(operand, cell_ + i) + within;
    return start_[operand] + within + (i * sweep_.reduced()[0].stride[operand]);
  }

 private:
  static constexpr Index kNowhere = std::numeric_limits<Index>::min();

  [[nodiscard]] NORMKIT_DEVICE T* address(int operand, const Offsets& at) const {
    return static_cast<T*>(sweep_.operands[operand].data) + start_[operand] + at[operand];
  }

  /// Its type is y's.
  [[nodiscard]] NORMKIT_DEVICE Values load_dy(const Offsets& at) const {
    const auto [data, dtype] = sweep_.operands[Sweep::dy];
    const Index offset = start_[Sweep::dy] + at[Sweep::dy];
    const auto load = [&]<class Y>(const Y* first) {
      return Pack<Y, kWidth>::load(first + offset).values();
    };
    if constexpr (sizeof(T) == 2) {
      if (dtype == DType::float32) return load(static_cast<const float*>(data));
    } else if constexpr (sizeof(T) == 4) {
      if (dtype == DType::float16) return load(static_cast<const Float16*>(data));
      if (dtype == DType::bfloat16) return load(static_cast<const BFloat16*>(data));
    }
    return load(static_cast<const T*>(data));
  }

  /// Its type is x's or float32.
  [[nodiscard]] NORMKIT_DEVICE C parameter(int operand, int i, Index within, C absent) const {
    const auto [data, dtype] = sweep_.operands[operand];
    if (data == nullptr) return absent;
    const Index at = offset_of(operand, i, within);
    return dtype == DType::float32 ? static_cast<const float*>(data)[at]
                                   : widen(static_cast<const T*>(data)[at]);
  }

  NORMKIT_DEVICE void refresh(const Offsets& at) {
    if (at[Sweep::group] != group_at_) {
      group_at_ = at[Sweep::group];
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        coefficients_[i] =
            sweep_.coefficients.template read<C>(offset_of(Sweep::group, i, group_at_));
    }
    if (at[Sweep::weight] != weight_at_ || at[Sweep::bias] != bias_at_) {
      weight_at_ = at[Sweep::weight];
      bias_at_ = at[Sweep::bias];
      const auto [head, tail] = sweep_.epilogue.template offset_as<C>();
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        weights_[i] = (parameter(Sweep::weight, i, weight_at_, 1) + head) + tail;
        biases_[i] = parameter(Sweep::bias, i, bias_at_, 0);
      }
    }
  }

  NORMKIT_DEVICE void visit(Index element, const Unit& x, const Values& dy,
                            std::array<GradientSums<C>, kWidth>& sums) {
    const Offsets at = sweep_.reduced().offsets(element);
    refresh(at);
    std::array<C, kWidth> dx;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const Coefficients<C>& own = coefficients_[i];
      const C normalized = fma(fma(x[i], own.scale, -own.pivot), own.gain, own.shift);
      C g = dy[i];
      if (sweep_.sets_marks && is_tiny_term(g, weights_[i])) [[unlikely]]
        sweep_.coefficients.marks[offset_of(Sweep::group, i, group_at_)].note(g, weights_[i]);
      if (sweep_.epilogue.has_activation())
        g *= slope_of(sweep_.epilogue, fma(normalized, weights_[i], biases_[i]));
      if (kApplies || sweep_.weighs) g *= weights_[i];
      sums[i] = {sums[i].plain + g, fma(g, normalized, sums[i].weighted)};
      const C direction = !sweep_.takes_signs ? normalized : x[i] == 0 ? 0 : copysign(C{1}, x[i]);
      dx[i] = fma(direction, -own.b, g - own.a) * own.gain * own.scale;
    }
    if constexpr (kApplies) {
      if (sweep_.has(Sweep::dsum)) {
        const Unit dsum = Unit::load(address(Sweep::dsum, at));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) dx[i] += dsum[i];
      }
      Unit::of(dx.data()).store(address(Sweep::dx, at));
    }
  }

  const Sweep& sweep_;
  bool runs_across_cells_;
  Index cell_;
  Offsets start_;
  Index group_at_ = kNowhere;
  Index weight_at_ = kNowhere;
  Index bias_at_ = kNowhere;
  std::array<Coefficients<C>, kWidth> coefficients_;
  std::array<C, kWidth> weights_;
  std::array<C, kWidth> biases_;
};

NORMKIT_HD Index tiles_of(const Sweep& sweep, const SweepPlan& plan) {
  return ceil_div<Index>(
      sweep.groups, Index{kSweepBlock} / plan.members * (plan.runs_across_cells ? plan.width : 1));
}

template <class T, int kWidth, bool kApplies>
__global__ void __launch_bounds__(kSweepBlock, sizeof(T) == 8 ? 1 : 2)
    run_sweep(const SweepPlan plan, const __grid_constant__ Sweep sweep) {
  const bool across = plan.runs_across_cells;
  const Members members(plan.members, across);
  const Index tiles = tiles_of(sweep, plan);
  const Index piece = quick_divide(blockIdx.x, tiles);
  const Index cell = members.team_in_block(blockIdx.x - (piece * tiles)) * (across ? kWidth : 1);
  const bool exists = cell < sweep.groups;
  const Index begin = piece * sweep.piece_length;
  const Index unit = across ? 1 : kWidth;
  Walker<T, kWidth, kApplies> walker(sweep, across, exists ? cell : 0);
  await_earlier_kernels();
  walker.walk(begin + (members.own * unit),
              exists ? min(begin + sweep.piece_length, sweep.length) : 0, plan.members * unit);
  if constexpr (!kApplies) {
#pragma unroll
    for (int i = 1; i < kWidth && !across; ++i)
      walker.totals[0] = walker.totals[0] + walker.totals[i];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i > 0 && !across) break;
      const GradientSums<double> total = members.template sum<kSweepBlock>(walker.totals[i]);
      if (exists && members.own == 0)
        sweep.sums.wide(piece, walker.offset_of(Sweep::cell, i, 0)) = total;
    }
  }
}

}  // namespace

void launch_sweep(const Sweep& sweep, const SweepPlan& plan, const Queue& queue) {
  with_float_type(sweep.operands[Sweep::x].dtype, [&]<class T>(T) {
    const auto kernel =
        sweep.has(Sweep::dx)
            ? (plan.width == 1 ? run_sweep<T, 1, true> : run_sweep<T, kSweepWidth, true>)
            : (plan.width == 1 ? run_sweep<T, 1, false> : run_sweep<T, kSweepWidth, false>);
    launch(kernel, {tiles_of(sweep, plan) * sweep.sums.pieces, kSweepBlock}, queue, plan, sweep);
  });
}

}  // namespace normkit::cuda
