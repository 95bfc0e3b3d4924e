// Rows that wait in shared memory between the passes: long ones, ragged ones and strided ones.
#include "cuda/kernels/apply.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/statistic.cuh"

namespace normkit::cuda {
namespace {

/// How many elements into a pack an address lies. A staged run is shifted by as many.
template <class T>
NORMKIT_DEVICE int misalignment(const T* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % kPackBytes / sizeof(T));
}

/// Copies a run in packs, and its ragged ends singly. Both sides are equally misaligned.
template <bool kStages, class T>
NORMKIT_DEVICE void copy_run(T* staged, T* global, int count, int lane, int threads) {
  constexpr int kWidth = kPackWidth<T>;
  const int head = min(count, (kWidth - misalignment(global)) % kWidth);
  const int body_end = head + ((count - head) / kWidth * kWidth);
#pragma unroll 4
  for (int i = head + (lane * kWidth); i < body_end; i += threads * kWidth) {
    if constexpr (kStages) {
      start_copy<kPackBytes>(staged + i, global + i);
    } else {
      Pack<T, kWidth>::load(staged + i).store(global + i);
    }
  }
  for (int end = lane; end < head + count - body_end; end += threads) {
    const int i = end < head ? end : end - head + body_end;
    (kStages ? staged : global)[i] = (kStages ? global : staged)[i];
  }
}

/// A block's piece of its rows. kWidth is the unit that a thread reads: a pack, or one element.
template <class T, int kWidth>
class Tile {
  using C = Compute<T>;
  using Unit = Pack<T, kWidth>;

 public:
  Index piece;
  Index first_row;
  Index first;  ///< The piece's first element.
  int rows;
  int length;

  NORMKIT_DEVICE Tile(const Problem& problem, const RowPlan& plan, Phase phase, const Team& team)
      : problem_(problem), plan_(plan), team_(team) {
    // The second launch starts with what the first left in L2.
    const unsigned block = phase == Phase::apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const auto pieces = static_cast<unsigned>(plan.pieces.count);
    if (pieces == 1) {
      piece = 0;
      first_row = static_cast<Index>(block) * plan.rows_per_block;
    } else if (plan.pieces.form_cluster) {
      piece = block % pieces;
      first_row = block / pieces;
    } else {
      // Rows vary fastest, so that they share each piece of weight and bias while L2 holds it.
      piece = block / static_cast<unsigned>(problem.groups);
      first_row = block % static_cast<unsigned>(problem.groups);
    }
    first = piece * plan.pieces.length;
    rows =
        static_cast<int>(min(static_cast<Index>(plan.rows_per_block), problem.groups - first_row));
    length = static_cast<int>(min(plan.pieces.length, problem.length - first));
    span_ = reinterpret_cast<T*>(dynamic_shared_memory());
    if (plan.staging == RowPlan::Staging::span) span_ += misalignment(start_of(kX, 0));
  }

  [[nodiscard]] NORMKIT_DEVICE int teams() const {
    return team_.size > kWarp ? 1 : static_cast<int>(blockDim.x) >> log2_of(team_.size);
  }

  [[nodiscard]] NORMKIT_DEVICE T* staged(int row) const {
    const bool is_shifted = kWidth == 1 && plan_.staging == RowPlan::Staging::rows;
    return span_ + (row * plan_.pitch) + (is_shifted ? misalignment(start_of(kX, row)) : 0);
  }

  NORMKIT_DEVICE void stage() const {
    if (plan_.staging == RowPlan::Staging::elements) {
      gather();
    } else {
      copy_runs<true>(kX);
      finish_copies();
    }
    __syncthreads();
  }

  /// Ragged rows are transformed where they wait, and leave in packs.
  NORMKIT_DEVICE void unstage() const {
    __syncthreads();
    copy_runs<false>(kY);
  }

  /// One thread's sums. For packs this is the arithmetic of the register kernel.
  template <Statistic kStatistic>
  NORMKIT_DEVICE Sums<C> sum(const T* x, int end, const Summary<C>& frame) const {
    constexpr int kAtOnce = kWidth == 1 ? 8 : kRegisterPacks;
    const int step = team_.size * kWidth;
    LongSums<kStatistic, C> total;
    const auto add = [&](Sums<C>& sums, int i) {
      if constexpr (kWidth == 1) {
        accumulate<kStatistic>(sums, widen(x[i]), frame.scale, frame.pivot);
      } else {
        sums = sums + sum_pack<kStatistic>(Unit::load(x + i), frame);
      }
    };
    int i = team_.lane * kWidth;
#pragma unroll 1
    for (; i + ((kAtOnce - 1) * step) < end; i += kAtOnce * step) {
      Sums<C> sums;
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) add(sums, i + (k * step));
      total.add(sums);
    }
    Sums<C> sums;
#pragma unroll 1
    for (; i < end; i += step) add(sums, i);
    total.add(sums);
    return total.total();
  }

  template <Affine kAffine>
  NORMKIT_DEVICE void apply(int row, const Transform<C>& transform) const {
    const Index group = first_row + row;
    T* const x = staged(row);
    const int step = team_.size * kWidth;
    int i = team_.lane * kWidth;
    if (plan_.has_plain_store) {
      T* const y = kWidth == 1 ? x : start_of(kY, row);
      const RowParameter<T, kWidth, kAffine> weight(problem_, kWeight, group, first);
      const RowParameter<T, kWidth, kAffine> bias(problem_, kBias, group, first);
      const auto apply_while_there_are = [&](auto count) {
#pragma unroll 1
        for (; i + ((count() - 1) * step) < length; i += count() * step) {
          const auto index = [&](int k) { return i + (k * step); };
          const auto read = [&](int k) { return Unit::load(x + index(k)); };
          if (!apply_packs<count()>(problem_, read, index, NoEnd(), y, transform, weight, bias))
            break;
        }
      };
      apply_while_there_are(std::integral_constant<int, kWidth == 1 ? 8 : 2>());
      apply_while_there_are(std::integral_constant<int, 1>());
    }
    apply_elements<kWidth>(problem_, group, transform, x, first, i, length, step,
                           kWidth == 1 && plan_.has_plain_store);
  }

 private:
  /// For an operand that is contiguous along the row.
  [[nodiscard]] NORMKIT_DEVICE T* start_of(int operand, int row) const {
    return group_start<T>(problem_, operand, first_row + row) + first;
  }

  template <bool kStages>
  NORMKIT_DEVICE void copy_runs(int operand) const {
    if (plan_.staging == RowPlan::Staging::span) {
      copy_run<kStages>(span_, start_of(operand, 0), rows * length, static_cast<int>(threadIdx.x),
                        static_cast<int>(blockDim.x));
      return;
    }
    for (int row = team_.index(); row < rows; row += teams()) {
      copy_run<kStages>(staged(row), start_of(operand, row), length, team_.lane, team_.size);
    }
  }

  NORMKIT_DEVICE void gather() const {
    constexpr int kAtOnce = 4;
    for (int row = team_.index(); row < rows; row += teams()) {
      const T* const x = group_start<const T>(problem_, kX, first_row + row);
      T* const to = staged(row);
      for (int i = team_.lane; i < length; i += kAtOnce * team_.size) {
        std::array<T, kAtOnce> values{};
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          const int at = i + (k * team_.size);
          if (at < length) values[k] = x[problem_.reduced().offset(kX, first + at)];
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          if (const int at = i + (k * team_.size); at < length) to[at] = values[k];
        }
      }
    }
  }

  const Problem& problem_;
  const RowPlan& plan_;
  const Team& team_;
  T* span_;
};

template <class T, int kWidth, Affine kAffine>
__global__ void __launch_bounds__(kMaxStagedTeam, sizeof(T) == 8 ? 2 : 3)
    normalize_staged_rows(const __grid_constant__ RowPlan plan, const Split split,
                          const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  __shared__ C mailboxes[2 * kMaxCluster * 2];  // NOLINT(*-avoid-c-arrays)
  Cluster<C> cluster(plan.pieces.form_cluster ? static_cast<int>(plan.pieces.count) : 1,
                     reinterpret_cast<Sums<C>*>(mailboxes), 1);
  Team team(plan.team);
  const Tile<T, kWidth> tile(problem, plan, split.phase, team);
  const C inverse_count =
      1 / static_cast<C>(cluster.blocks() > 1 ? static_cast<int>(problem.length) : tile.length);

  await_earlier_kernels();
  tile.stage();
  for (int turn = 0; turn < tile.rows; turn += tile.teams()) {
    // Spare teams stay for the shuffles, with nothing to read or write.
    const bool exists = turn + team.index() < tile.rows;
    const int row = exists ? turn + team.index() : 0;
    const Index group = tile.first_row + row;

    Summary<C> summary;
    if (problem.rule.statistic == Statistic::given) {
      summary = given_summary<C>(problem, group);
    } else if (split.phase != Phase::apply) {
      const T* const x = tile.staged(row);
      for (int pass = 0;; ++pass) {
        Sums<C> sums = with_statistic(problem.rule.statistic, [&](auto statistic) {
          return sum_across<statistic()>(
              team, tile.template sum<statistic()>(x, exists ? tile.length : 0, summary));
        });
        if (cluster.blocks() > 1) {
          cluster.begin_round();
          if (team.lane < cluster.blocks()) cluster.send(team.lane, 0, sums);
          cluster.deliver();
          sums = cluster.total(0);
        }
        if (!team.any(refine(summary, sums, inverse_count, problem.rule, pass) && exists)) break;
      }
    }
    if (!exists) continue;
    if (split.phase == Phase::summarize) {
      if (team.lane == 0) {
        split.partials[(group * plan.pieces.count) + tile.piece] = {
            widen(summary, problem.rule), static_cast<double>(tile.length)};
      }
      return;
    }

    const Transform<C> transform =
        split.phase == Phase::apply
            ? static_cast<const Transform<C>*>(split.transforms)[group]
            : finish(problem, group, summary, team.lane == 0 && tile.piece == 0);
    if (problem.has(kY)) tile.template apply<kAffine>(row, transform);
  }
  if (kWidth == 1 && plan.has_plain_store && problem.has(kY)) tile.unstage();
}

}  // namespace

void launch_staged_rows(const Problem& problem, const RowPlan& plan, const Split& split,
                        const Queue& queue) {
  with_type_and_affine(problem, [&]<class T>(T, auto affine) {
    const Geometry geometry = {
        .blocks = ceil_div<Index>(problem.groups, plan.rows_per_block) * plan.pieces.count,
        .threads = plan.block,
        .shared_bytes =
            (static_cast<Index>(plan.rows_per_block) * plan.pitch * static_cast<Index>(sizeof(T))) +
            kPackBytes,
        .cluster = plan.pieces.form_cluster ? plan.pieces.count : 1};
    launch(plan.is_packed ? normalize_staged_rows<T, kPackWidth<T>, affine()>
                          : normalize_staged_rows<T, 1, affine()>,
           geometry, queue, plan, split, problem);
  });
}

}  // namespace normkit::cuda
