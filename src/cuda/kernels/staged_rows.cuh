// Rows wait in shared memory between the passes, which keeps far more bytes in flight than
// registers could, at any length. A block stages its rows, or one piece of a long row. A team of
// threads then takes each row through its sums, its transform and the epilogue, and the block
// unstages the results if they went back into shared memory.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/row_tile.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {

/// A row of whole packs is summed as one binary tree of them, so its bits are the same for any team
/// whose threads each take a power of two of neighbouring packs.
template <class T>
class PackReader {
  using C = Compute<T>;

 public:
  static constexpr bool kIsPacked = true;
  static constexpr int kWidth = kPackWidth<T>;
  static constexpr int kAtOnce = 2;

  static NORMKIT_DEVICE int team_size(const RowPlan& plan) { return plan.team; }

  /// In the second pass, a thread takes kAtOnce units `step` apart from each of its chunks.
  static NORMKIT_DEVICE int step(const Team& team) { return team.size * kWidth; }
  static NORMKIT_DEVICE int first_chunk(const Team& /*team*/) { return 0; }
  static NORMKIT_DEVICE int within_chunk(const Team& team) { return team.lane * kWidth; }

  template <Statistic kStatistic>
  static NORMKIT_DEVICE Sums<C> sum(const RowPlan& plan, const Team& team, const T* x, int length,
                                    const Summary<C>& frame) {
    const int begin = team.lane * plan.packs_per_thread * kWidth;
    const int end = min(length, begin + (plan.packs_per_thread * kWidth));
    // Flipping bits of the index leaves the tree as it is, and spreads threads over the banks.
    const int swizzle = static_cast<int>(threadIdx.x) & (min(plan.packs_per_thread, 8) - 1);
    Sums<C> total;
    Sums<C> pair;
    static_assert(kMaxPacksPerThread == 32);
#pragma unroll 1
    for (int first = begin, eights = 0; first < end; first += 8 * kWidth, ++eights) {
      const auto four = [&](int k) {
        const auto index = [&](int i) { return first + (((k + i) ^ swizzle) * kWidth); };
        std::array<Pack<T, kWidth>, 4> packs{};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (index(i) < end) packs[i] = Pack<T, kWidth>::load(x + index(i));
        }
        const auto one = [&](int i) {
          return index(i) < end ? sum_pack<kStatistic>(packs[i], frame) : Sums<C>{};
        };
        return (one(0) + one(1)) + (one(2) + one(3));
      };
      if (eights == 2) {
        total = pair;
        pair = {};
      }
      pair = pair + (four(0) + four(4));
    }
    return total + pair;
  }
};

/// Any other row is read an element at a time, by kLanes neighbouring threads: a whole team, or
/// each warp of one. A step known here makes every address a constant away from the first.
template <class T, int kLanes>
class ElementReader {
  using C = Compute<T>;

 public:
  static constexpr bool kIsPacked = false;
  static constexpr int kWidth = 1;
  static constexpr int kAtOnce = 8;

  static NORMKIT_DEVICE int team_size(const RowPlan& plan) {
    return kLanes < kWarp ? kLanes : plan.team;
  }
  static NORMKIT_DEVICE int step(const Team& /*team*/) { return kLanes; }
  static NORMKIT_DEVICE int first_chunk(const Team& team) {
    return team.lane / kLanes * kLanes * kAtOnce;
  }
  static NORMKIT_DEVICE int within_chunk(const Team& team) { return team.lane % kLanes; }

  template <Statistic kStatistic>
  static NORMKIT_DEVICE Sums<C> sum(const RowPlan& /*plan*/, const Team& team, const T* x,
                                    int length, const Summary<C>& frame) {
    const auto add = [&](Sums<C>& sums, int i) {
      accumulate<kStatistic>(sums, widen(x[i]), frame.scale, frame.pivot);
    };
    LongSums<kStatistic, C> total;
    int i = first_chunk(team) + within_chunk(team);
#pragma unroll 1
    for (; i + ((kAtOnce - 1) * kLanes) < length; i += team.size * kAtOnce) {
      Sums<C> sums;
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) add(sums, i + (k * kLanes));
      total.add(sums);
    }
    Sums<C> rest;
#pragma unroll
    for (int k = 0; k + 1 < kAtOnce; ++k) {
      if (i + (k * kLanes) >= length) break;
      add(rest, i + (k * kLanes));
    }
    return total.total() + rest;
  }
};

/// Transforms a thread's share of a row from element `i`, and returns where it had to stop.
template <class Reader, Affine kAffine, class T>
NORMKIT_DEVICE int apply_packs(const Problem& problem, const RowPlan& plan, const Team& team,
                               const RowTile<T, Reader::kIsPacked>& tile, int row,
                               const Transform<Compute<T>>& transform, int i) {
  constexpr int kWidth = Reader::kWidth;
  T* const x = tile.staged(row);
  const Operand y = destination<kAffine >= Affine::any>(problem, tile.first_row + row, tile.first,
                                                        x, tile.template unstages<kAffine>());
  const auto parameter = [&](int operand) -> RowParameter<T, kWidth, kAffine> {
    if constexpr (kAffine == Affine::by_run) {
      return {tile.table(row), operand};
    } else {
      return {problem, operand, tile.first_row + row, tile.first};
    }
  };
  const auto weight = parameter(kWeight);
  const auto bias = parameter(kBias);
  const bool has_runs =
      kAffine == Affine::any || (kAffine == Affine::by_run && plan.tabled_runs > 1);
  const Runs runs = has_runs ? Runs(problem, plan, tile.first) : Runs();
  const int step = Reader::step(team);
  const auto apply = [&](auto count) {
    const auto index = [&](int k) { return i + (k * step); };
    return Packs<count(), T, kWidth, kAffine>(x, weight, bias, runs, index, NoEnd())
        .find_least(problem)
        .apply(problem, transform, y, index, NoEnd());
  };

  const int whole_end = tile.length - ((Reader::kAtOnce - 1) * step);
#pragma unroll 1
  while (i < whole_end && apply(std::integral_constant<int, Reader::kAtOnce>()))
    i += team.size * kWidth * Reader::kAtOnce;
  if (i < whole_end) return i;
#pragma unroll 1
  while (i < tile.length && apply(std::integral_constant<int, 1>())) i += step;
  return i;
}

template <class Reader, Affine kAffine, class T>
NORMKIT_DEVICE void apply_row(const Problem& problem, const RowPlan& plan, const Team& team,
                              const RowTile<T, Reader::kIsPacked>& tile, int row,
                              const Transform<Compute<T>>& transform) {
  int i = Reader::first_chunk(team) + Reader::within_chunk(team);
  if constexpr (kAffine != Affine::any) {
    i = apply_packs<Reader, kAffine>(problem, plan, team, tile, row, transform, i);
  } else if (plan.tabled_runs != 0) {
    i = apply_packs<Reader, Affine::by_run>(problem, plan, team, tile, row, transform, i);
  } else if (plan.has_plain_parameters) {
    i = apply_packs<Reader, Affine::any>(problem, plan, team, tile, row, transform, i);
  }
  const int step = Reader::step(team);
#pragma unroll 1
  for (; i < tile.length; i += team.size * Reader::kWidth * Reader::kAtOnce) {
    apply_elements<Reader::kWidth, kAffine>(
        problem, tile.first_row + row, transform, tile.staged(row), tile.first, i,
        min(i + (Reader::kAtOnce * step), tile.length), step, tile.template unstages<kAffine>());
  }
}

template <class T, class Reader, Affine kAffine>
__global__ void __launch_bounds__(kMaxStagedTeam, sizeof(T) == 8 ? 1 : 2)
    normalize_staged_rows(const __grid_constant__ RowPlan plan, const Split split,
                          const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  Team team(Reader::team_size(plan));
  const bool may_be_cut = team.size > kWarp;
  const Phase phase = may_be_cut ? split.phase : Phase::whole;
  __shared__ C exchange_buffer[2 * kMaxCluster * 2];  // NOLINT(*-avoid-c-arrays)
  Cluster<C> cluster(
      may_be_cut && plan.pieces.form_cluster ? static_cast<int>(plan.pieces.count) : 1,
      reinterpret_cast<Sums<C>*>(exchange_buffer), 1);
  // The second launch starts with what the first left in L2.
  const RowTile<T, Reader::kIsPacked> tile(
      problem, plan, team, phase == Phase::apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const C inverse_count =
      1 / static_cast<C>(cluster.blocks() > 1 ? static_cast<int>(problem.length) : tile.length);

  await_earlier_kernels();
  look_ahead(plan.lookahead, /*is_early=*/true);
  tile.stage(plan.fuses_add && phase != Phase::apply,
             kAffine == Affine::any && plan.tabled_runs != 0 && phase != Phase::summarize);
  look_ahead(plan.lookahead, /*is_early=*/false);
#pragma unroll 1
  for (int turn = 0; turn < tile.rows; turn += tile.teams()) {
    // Spare teams stay for the shuffles, with nothing to read or write.
    const bool exists = turn + team.index() < tile.rows;
    const int row = exists ? turn + team.index() : 0;
    const Index group = tile.first_row + row;

    Summary<C> summary;
    if (statistic_of<kAffine>(problem) == Statistic::given) {
      summary = given_summary<C>(problem, group);
    } else if (phase != Phase::apply) {
      const T* const x = tile.staged(row);
#pragma unroll 1
      for (int pass = 0;; ++pass) {
        Sums<C> sums = with_statistic(statistic_of<kAffine>(problem), [&](auto statistic) {
          return sum_across<statistic()>(
              team,
              Reader::template sum<statistic()>(plan, team, x, exists ? tile.length : 0, summary));
        });
        if (cluster.blocks() > 1) {
          cluster.begin_round();
          if (team.lane < cluster.blocks()) cluster.send(team.lane, 0, sums);
          cluster.deliver();
          sums = cluster.total(0);
        }
        if (!team.any(refine(summary, sums, inverse_count, problem.rule, pass) && exists)) break;
      }
      // A pack may be overwritten by another thread than the one that summed it.
      if (Reader::kIsPacked) __syncwarp();
    }
    if (!exists) continue;
    if (phase == Phase::summarize) {
      if (team.lane == 0) {
        split.partials[(group * plan.pieces.count) + tile.piece] = {
            widen(summary, problem.rule), static_cast<double>(tile.length)};
      }
      return;
    }

    const Transform<C> transform =
        phase == Phase::apply ? static_cast<const Transform<C>*>(split.transforms)[group]
                              : finish(problem, group, summary, team.lane == 0 && tile.piece == 0);
    if (problem.has(kY)) apply_row<Reader, kAffine>(problem, plan, team, tile, row, transform);
  }
  if (plan.unstaging != RowPlan::Transfer::none) tile.unstage();
}

template <template <class> class Reader>
void launch_with_reader(const Problem& problem, const RowPlan& plan, const Split& split,
                        const Queue& queue) {
  with_type_and_affine(problem, plan.affine, [&]<class T>(T, auto affine) {
    launch(normalize_staged_rows<T, Reader<T>, affine()>, plan.geometry(problem.groups), queue,
           plan, split, problem);
  });
}

}  // namespace normkit::cuda
