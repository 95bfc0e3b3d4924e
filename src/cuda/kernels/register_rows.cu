// Aligned rows that are very short, or so few that the time is all latency: each thread takes two
// packs, and asks for them and for their weight and bias at once.
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

template <class T, Affine kAffine>
__global__ void __launch_bounds__(sizeof(T) == 8 ? kMaxRegisterTeam / 2 : kMaxRegisterTeam)
    normalize_register_rows(const __grid_constant__ RowPlan plan,
                            const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  constexpr int kWidth = kPackWidth<T>;
  Team team(plan.team);
  const Index wanted_row = (static_cast<Index>(blockIdx.x) * plan.rows_per_block) + team.index();
  // Spare teams in the last block stay for the shuffles, with nothing to read or write.
  const bool exists = wanted_row < problem.groups;
  const Index row = exists ? wanted_row : 0;
  const int first = team.lane * kRegisterPacks * kWidth;
  const int end = exists ? static_cast<int>(problem.length) - first : 0;
  const auto index = [&](int k) { return k * kWidth; };
  const T* const x = group_start<T>(problem, plan.fuses_add ? kAddend : kX, row) + first;
  const Operand y = destination<kAffine == Affine::any, T>(problem, row, first, nullptr, false);
  const RowParameter<T, kWidth, kAffine> weight(problem, kWeight, row, first);
  const RowParameter<T, kWidth, kAffine> bias(problem, kBias, row, first);
  const C inverse_length = 1 / static_cast<C>(static_cast<int>(problem.length));

  if (plan.prefetches && end > 0) {
    prefetch(x);
    weight.prefetch_first();
    bias.prefetch_first();
  }
  await_earlier_kernels();
  Packs<kRegisterPacks, T, kWidth, kAffine> packs(x, weight, bias, Runs(), index, end);
  if (plan.fuses_add) {
    packs.add(group_start<T>(problem, kResidual, row) + first,
              group_start<T>(problem, kX, row) + first, index, end);
  }
  packs.find_least(problem);
  Summary<C> summary;
  if (statistic_of<kAffine>(problem) == Statistic::given) {
    summary = given_summary<C>(problem, row);
  } else {
    with_statistic(statistic_of<kAffine>(problem), [&](auto statistic) {
      const auto sum = [&](int k) {
        return index(k) < end ? sum_pack<statistic()>(packs.x(k), summary) : Sums<C>{};
      };
      static_assert(kRegisterPacks == 2);
      for (int pass = 0;; ++pass) {
        const Sums<C> sums = sum_across<statistic()>(team, sum(0) + sum(1));
        if (!team.any(refine(summary, sums, inverse_length, problem.rule, pass) && exists)) break;
      }
    });
  }
  if (end <= 0) return;

  // Rare rows are read again, so that the work on them needs no registers beside the packs'.
  Transform<C> transform;
  if (finish_plainly(problem, row, summary, team.lane == 0, transform)) {
    if (!problem.has(kY) || packs.apply(problem, transform, y, index, end)) return;
  } else {
    transform = finish_rare(problem, row, summary, team.lane == 0);
    if (!problem.has(kY)) return;
  }
  apply_elements<1, kAffine>(problem, row, transform, group_start<T>(problem, kX, row), 0, first,
                             first + min(end, index(kRegisterPacks)), 1, false);
}

}  // namespace

void launch_register_rows(const Problem& problem, const RowPlan& plan, const Queue& queue) {
  with_type_and_affine(problem, plan.affine, [&]<class T>(T, auto affine) {
    launch(normalize_register_rows<T, affine()>,
           {ceil_div<Index>(problem.groups, plan.rows_per_block), plan.block}, queue, plan,
           problem);
  });
}

}  // namespace normkit::cuda
