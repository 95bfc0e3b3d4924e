// Aligned rows of ordinary length: each thread keeps its packs in registers between the passes.
#include "cuda/kernels/apply.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

template <class C>
struct RegisterRows {
  C inverse_length;
  int team;
  int rows_per_block;
  /// So few blocks run that nothing else would hide the wait for weight and bias.
  bool prefetches;
};

template <class T, Affine kAffine>
__global__ void __launch_bounds__(kMaxRegisterTeam, 2)
    normalize_register_rows(const __grid_constant__ RegisterRows<Compute<T>> plan,
                            const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  constexpr int kWidth = kPackWidth<T>;
  Team team(plan.team);
  const Index wanted_row = (static_cast<Index>(blockIdx.x) * plan.rows_per_block) + team.index();
  // Spare teams in the last block stay for the shuffles, with nothing to read or write.
  const bool exists = wanted_row < problem.groups;
  const Index row = exists ? wanted_row : 0;
  const int first = team.lane * kWidth;
  const int end = exists ? static_cast<int>(problem.length) - first : 0;
  const auto index = [&](int k) { return k * plan.team * kWidth; };
  const T* const x = group_start<const T>(problem, kX, row) + first;
  T* const y = group_start<T>(problem, kY, row) + first;
  const RowParameter<T, kWidth, kAffine> weight(problem, kWeight, row, first);
  const RowParameter<T, kWidth, kAffine> bias(problem, kBias, row, first);

  await_earlier_kernels();
  std::array<Pack<T, kWidth>, kRegisterPacks> packs{};
#pragma unroll
  for (int k = 0; k < kRegisterPacks; ++k) {
    if (index(k) < end) packs[k] = Pack<T, kWidth>::load_once(x + index(k));
  }
  if (kAffine != Affine::none && plan.prefetches) {
#pragma unroll 1
    for (int k = 0; index(k) < end; ++k) {
      weight.prefetch(index(k));
      bias.prefetch(index(k));
    }
  }

  Summary<C> summary;
  if (problem.rule.statistic == Statistic::given) {
    summary = given_summary<C>(problem, row);
  } else {
    with_statistic(problem.rule.statistic, [&](auto statistic) {
      for (int pass = 0;; ++pass) {
        Sums<C> sums;
#pragma unroll
        for (int k = 0; k < kRegisterPacks; ++k) {
          packs[k].keep_narrow();
          if (index(k) < end) sums = sums + sum_pack<statistic()>(packs[k], summary);
        }
        sums = sum_across<statistic()>(team, sums);
        if (!team.any(refine(summary, sums, plan.inverse_length, problem.rule, pass) && exists))
          break;
      }
    });
  }
  if (!exists) return;

  // Rare rows are read again, so that the work on them needs no registers beside the packs'.
  Transform<C> transform;
  int done = 0;
  if (finish_plainly(problem, row, summary, team.lane == 0, transform)) {
    if (!problem.has(kY)) return;
    constexpr int kAtOnce = kAffine == Affine::any ? 1 : 2;
#pragma unroll
    for (; done < kRegisterPacks; done += kAtOnce) {
      if (index(done) >= end) return;
      const auto read = [&](int k) {
        packs[done + k].keep_narrow();
        return packs[done + k];
      };
      if (!apply_packs<kAtOnce>(
              problem, read, [&](int k) { return index(done + k); }, end, y, transform, weight,
              bias))
        break;
    }
  } else {
    transform = finish_rare(problem, row, summary, team.lane == 0);
    if (!problem.has(kY)) return;
  }
  if (index(done) < end)
    apply_elements<kWidth>(problem, row, transform, group_start<T>(problem, kX, row), 0,
                           first + index(done), first + end, index(1), false);
}

}  // namespace

void launch_register_rows(const Problem& problem, const RowPlan& plan, const Queue& queue) {
  const Index blocks = ceil_div<Index>(problem.groups, plan.rows_per_block);
  const bool prefetches = blocks <= Index{4} * queue.device.multiprocessors;
  with_type_and_affine(problem, [&]<class T>(T, auto affine) {
    using C = Compute<T>;
    const RegisterRows<C> rows = {1 / static_cast<C>(problem.length), plan.team,
                                  plan.rows_per_block, prefetches};
    launch(normalize_register_rows<T, affine()>, {blocks, plan.block}, queue, rows, problem);
  });
}

}  // namespace normkit::cuda
