// Plain rows, each read from memory once. A thread has the same columns in every row, so that their
// weights and their sums stay in its registers, and it waits for no copy but its own.
#include "backward/coefficients.hpp"
#include "cuda/backward/launchers.hpp"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

using backward::Coefficients;
using backward::Gradients;
using backward::Role;

NORMKIT_DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but the last `pending` groups.
NORMKIT_DEVICE void await_copy_groups(int pending) {
  static_assert(kMaxBackwardStages == 4);
  if (pending == 3) asm volatile("cp.async.wait_group 3;" ::: "memory");
  if (pending == 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
  if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
}

__device__ __noinline__ Coefficients<float> start_carefully(const Summary<float> summary,
                                                            const Rule rule) {
  const Summary<double> wide = widen(summary, rule);
  const double mean = wide.pivot + wide.offset;
  const double spread = wide.spread < 0 ? 0 : wide.spread;
  // A norm's spread is its whole sum, which is the mean square of a group of one.
  return backward::start_coefficients<float>(
      rule, {mean, spread, 1 / sqrt(spread + (rule.averages() ? rule.eps : 0))}, 1);
}

NORMKIT_DEVICE Coefficients<float> start(const Summary<float>& summary, const Rule& rule) {
  Coefficients<float> own = {{}, 0, 1};
  if (find_plain_transform(rule, summary, own) &&
      (rule.averages() || summary.spread > rule.narrow_floor)) [[likely]]
    return own;
  return start_carefully(summary, rule);
}

template <class T, int kPacks>
class RowWalker {
  static constexpr int kWidth = kPackWidth<T>;
  using Unit = Pack<T, kWidth>;
  using Columns = std::array<std::array<float, kWidth>, kPacks>;
  enum Stream : std::uint8_t { kOfX, kOfDy, kOfDsum };

 public:
  NORMKIT_DEVICE RowWalker(const Gradients& problem, const BackwardRowPlan& plan)
      : problem_(problem),
        plan_(plan),
        team_(plan.team),
        length_(static_cast<int>(problem.length)) {}

  NORMKIT_DEVICE void run(Sums<float>* block_sums) {
    const int teams = plan_.block / plan_.team;
    const Index step = static_cast<Index>(gridDim.x) * teams;
    const Index first = static_cast<Index>(blockIdx.x) * teams;
    for (int stage = 0; stage + 1 < plan_.stages; ++stage)
      fetch(first + (stage * step) + team_.index(), stage);
    load_weights();
    int stage = 0;
    int free_stage = plan_.stages - 1;
#pragma unroll 1
    for (Index turn = first; turn < problem_.groups; turn += step) {
      const Index row = turn + team_.index();
      fetch(row + ((plan_.stages - 1) * step), free_stage);
      await_copy_groups(plan_.stages - 1);
      // Spare teams stay for the shuffles, with nothing to read or write.
      run_row(row, stage, row < problem_.groups ? length_ : 0);
      free_stage = stage;
      stage = stage + 1 == plan_.stages ? 0 : stage + 1;
    }
    if (block_sums != nullptr) write_sums(block_sums, teams);
  }

 private:
  [[nodiscard]] NORMKIT_DEVICE int column(int pack) const {
    return ((pack * team_.size) + team_.lane) * kWidth;
  }

  [[nodiscard]] NORMKIT_DEVICE T* slot(int stage, Stream stream, int pack) const {
    // A warp's packs lie together, each a constant away from its first.
    const int lane = static_cast<int>(threadIdx.x % kWarp);
    const int warp =
        (((stage * plan_.streams) + stream) * plan_.block) + static_cast<int>(threadIdx.x) - lane;
    return reinterpret_cast<T*>(dynamic_shared_memory()) +
           (((warp * kPacks) + (pack * kWarp) + lane) * kWidth);
  }

  NORMKIT_DEVICE void fetch(Index row, int stage) const {
    const auto copy = [&](int role, Stream stream) {
      const T* const from = group_start<T>(problem_, role, row);
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        if (column(pack) < length_)
          start_copy<kPackBytes>(slot(stage, stream, pack), from + column(pack));
      }
    };
    if (row < problem_.groups) {
      copy(Role::x, kOfX);
      copy(Role::dy, kOfDy);
      if (plan_.streams > kOfDsum) copy(Role::dsum, kOfDsum);
    }
    end_copy_group();
  }

  NORMKIT_DEVICE void load_weights() {
    const auto [data, dtype] = problem_.operands[Role::weight];
    const Index stride = problem_.reduced()[0].stride[Role::weight];
    const auto [head, tail] = problem_.extras.offset_as<float>();
    const auto load = [&]<class W>(const W* weights) {
      for_each_element([&](int pack, int i) {
        weights_[pack][i] = widen(weights[min(column(pack) + i, length_ - 1) * stride]);
      });
    };
    for_each_element([&](int pack, int i) { weights_[pack][i] = 1; });
    if (data != nullptr && dtype == DType::float32) load(static_cast<const float*>(data));
    if (data != nullptr && dtype != DType::float32) load(static_cast<const T*>(data));
    for_each_element(
        [&](int pack, int i) { weights_[pack][i] = (weights_[pack][i] + head) + tail; });
  }

  template <class Visit>
  static NORMKIT_DEVICE void for_each_element(const Visit& visit) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) visit(pack, i);
    }
  }

  template <class Visit>
  NORMKIT_DEVICE void for_each_pack(int length, const Visit& visit) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (column(pack) < length) visit(pack);
    }
  }

  NORMKIT_DEVICE Summary<float> summarize(int stage, int length) {
    Summary<float> summary;
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const Sums<float> sums = with_statistic(problem_.rule.statistic, [&](auto statistic) {
        Sums<float> own;
        for_each_pack(length, [&](int pack) {
          own = own + sum_pack<statistic()>(Unit::load(slot(stage, kOfX, pack)), summary);
        });
        return sum_across<statistic()>(team_, own);
      });
      if (!team_.any(refine(summary, sums, inverse_length_, problem_.rule, pass) && length > 0))
        return summary;
    }
  }

  NORMKIT_DEVICE void run_row(Index row, int stage, int length) {
    Coefficients<float> own = start(summarize(stage, length), problem_.rule);
    const auto normalize = [&](float x) {
      return fma(fma(x, own.scale, -own.pivot), own.gain, own.shift);
    };
    Sums<float> sums;
    for_each_pack(length, [&](int pack) {
      const Unit x = Unit::load(slot(stage, kOfX, pack));
      const Unit dy = Unit::load(slot(stage, kOfDy, pack));
      Sums<float> of_pack;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float normalized = normalize(x[i]);
        const float g = dy[i] * weights_[pack][i];
        of_pack = {of_pack.first + g, fma(g, normalized, of_pack.second)};
        dbias_[pack][i] += dy[i];
        dweight_[pack][i] = fma(dy[i], normalized, dweight_[pack][i]);
      }
      sums = sums + of_pack;
    });
    if (!problem_.has(Role::dx)) return;

    backward::finish_coefficients(problem_.rule, team_.sum(sums), inverse_length_, own);
    T* const dx = group_start<T>(problem_, Role::dx, length > 0 ? row : 0);
    const bool takes_signs = problem_.rule.statistic == Statistic::l1_norm;
    for_each_pack(length, [&](int pack) {
      const Unit x = Unit::load(slot(stage, kOfX, pack));
      const Unit dy = Unit::load(slot(stage, kOfDy, pack));
      std::array<float, kWidth> values;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = normalize(x[i]);
      if (takes_signs) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] = x[i] == 0 ? 0 : copysignf(1, x[i]);
      }
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[i] =
            fma(values[i], -own.b, fma(dy[i], weights_[pack][i], -own.a)) * own.gain * own.scale;
      if (plan_.streams > kOfDsum) {
        const Unit dsum = Unit::load(slot(stage, kOfDsum, pack));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] += dsum[i];
      }
      Unit::of(values.data()).store(dx + column(pack));
    });
  }

  /// Through shared memory, a pack of columns at a time, which adds up the teams and lets
  /// neighbouring threads write neighbouring sums.
  NORMKIT_DEVICE void write_sums(Sums<float>* block_sums, int teams) const {
    auto* const shared = reinterpret_cast<Sums<float>*>(dynamic_shared_memory());
    const int columns = team_.size * kWidth;
    // One more than a thread's sums, so that threads write to different banks.
    constexpr int kPitch = kWidth + 1;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        shared[(threadIdx.x * kPitch) + i] = {dbias_[pack][i], dweight_[pack][i]};
      __syncthreads();
#pragma unroll 1
      for (int own = static_cast<int>(threadIdx.x); own < min(columns, length_ - (pack * columns));
           own += plan_.block) {
        LongSums<Statistic::moments, float> total;
#pragma unroll 1
        for (int team = 0; team < teams; ++team)
          total.add(shared[(((team * team_.size) + (own / kWidth)) * kPitch) + (own % kWidth)]);
        block_sums[(static_cast<Index>(blockIdx.x) * length_) + (pack * columns) + own] =
            total.total();
      }
    }
  }

  const Gradients& problem_;
  const BackwardRowPlan& plan_;
  Team team_;
  int length_;
  float inverse_length_ = 1 / static_cast<float>(length_);
  Columns weights_;
  Columns dweight_{};
  Columns dbias_{};
};

template <class T, int kPacks>
__global__ void __launch_bounds__(kMaxBackwardTeam, 1)
    backward_rows(const __grid_constant__ BackwardRowPlan plan, Sums<float>* const block_sums,
                  const __grid_constant__ Gradients problem) {
  await_earlier_kernels();
  RowWalker<T, kPacks>(problem, plan).run(block_sums);
}

}  // namespace

void launch_backward_rows(const Gradients& problem, const BackwardRowPlan& plan, Sums<float>* sums,
                          const Queue& queue) {
  with_float_type(problem.dtype(), [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      constexpr int kFew = kBackwardElements / kPackWidth<T>;
      launch(
          plan.packs_per_thread == kFew ? backward_rows<T, kFew> : backward_rows<T, kFew * 3 / 2>,
          {plan.blocks, plan.block, plan.shared_bytes}, queue, plan, sums, problem);
    }
  });
}

}  // namespace normkit::cuda
