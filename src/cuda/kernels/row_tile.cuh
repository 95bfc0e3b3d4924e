// A block's piece of its rows, and its way into and out of shared memory.
#pragma once

#include "cuda/kernels/team.cuh"

namespace normkit::cuda {

/// How many elements into a pack an address lies. A staged run is shifted by as many.
template <class T>
NORMKIT_DEVICE int misalignment(const T* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % kPackBytes / sizeof(T));
}

/// Copies a run in packs, and any ragged ends singly. Both sides are equally misaligned.
template <bool kStages, bool kIsPacked, class T>
NORMKIT_DEVICE void copy_run(T* staged, T* global, int count, int lane, int threads) {
  constexpr int kWidth = kPackWidth<T>;
  const int head = kIsPacked ? 0 : min(count, (kWidth - misalignment(global)) % kWidth);
  const int body_end = kIsPacked ? count : head + ((count - head) / kWidth * kWidth);
  const auto copy = [&](int i) {
    if constexpr (kStages) {
      start_copy<kPackBytes>(staged + i, global + i);
    } else {
      Pack<T, kWidth>::load(staged + i).store(global + i);
    }
  };
  const int step = threads * kWidth;
  int i = head + (lane * kWidth);
#pragma unroll 1
  for (; i + step < body_end; i += 2 * step) {
    copy(i);
    copy(i + step);
  }
  if (i < body_end) copy(i);
#pragma unroll 1
  for (int end = lane; !kIsPacked && end < head + count - body_end; end += threads) {
    const int at = end < head ? end : end - head + body_end;
    (kStages ? staged : global)[at] = (kStages ? global : staged)[at];
  }
}

template <class T, bool kIsPacked>
class RowTile {
 public:
  Index piece = 0;
  Index first_row;
  Index first = 0;  ///< The piece's first element.
  int rows;
  int length;

  NORMKIT_DEVICE RowTile(const Problem& problem, const RowPlan& plan, Phase phase, const Team& team)
      : problem_(problem),
        plan_(plan),
        team_(team),
        span_(reinterpret_cast<T*>(dynamic_shared_memory())) {
    if (team.size <= kWarp || plan.pieces.count == 1) {
      first_row = static_cast<Index>(blockIdx.x) * plan.rows_per_block;
      rows = static_cast<int>(
          min(static_cast<Index>(plan.rows_per_block), problem.groups - first_row));
      length = static_cast<int>(problem.length);
    } else {
      // The second launch starts with what the first left in L2. Outside a cluster, rows vary
      // fastest, so that they share each piece of weight and bias while L2 holds it.
      const unsigned block = phase == Phase::apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
      const auto inner =
          static_cast<unsigned>(plan.pieces.form_cluster ? plan.pieces.count : problem.groups);
      piece = plan.pieces.form_cluster ? block % inner : block / inner;
      first_row = plan.pieces.form_cluster ? block / inner : block % inner;
      first = piece * plan.pieces.length;
      rows = 1;
      length = static_cast<int>(min(plan.pieces.length, problem.length - first));
    }
    if (!kIsPacked && plan.staging == RowPlan::Staging::span)
      span_ += misalignment(start_of(kX, 0));
  }

  [[nodiscard]] NORMKIT_DEVICE int teams() const {
    return team_.size > kWarp ? 1 : static_cast<int>(blockDim.x) >> log2_of(team_.size);
  }

  [[nodiscard]] NORMKIT_DEVICE T* staged(int row) const {
    const bool is_shifted = !kIsPacked && plan_.staging == RowPlan::Staging::rows;
    return span_ + (row * plan_.pitch) + (is_shifted ? misalignment(start_of(kX, row)) : 0);
  }

  /// For an operand that is contiguous along the row.
  [[nodiscard]] NORMKIT_DEVICE T* start_of(int operand, int row) const {
    return group_start<T>(problem_, operand, first_row + row) + first;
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

  /// Sends rows that were transformed where they wait on to y.
  NORMKIT_DEVICE void unstage() const {
    __syncthreads();
    copy_runs<false>(kY);
  }

 private:
  template <bool kStages>
  NORMKIT_DEVICE void copy_runs(int operand) const {
    if (plan_.staging == RowPlan::Staging::span) {
      copy_run<kStages, kIsPacked>(span_, start_of(operand, 0), rows * length,
                                   static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x));
      return;
    }
#pragma unroll 1
    for (int row = team_.index(); row < rows; row += teams()) {
      copy_run<kStages, kIsPacked>(staged(row), start_of(operand, row), length, team_.lane,
                                   team_.size);
    }
  }

  NORMKIT_DEVICE void gather() const {
    constexpr int kAtOnce = 4;
#pragma unroll 1
    for (int row = team_.index(); row < rows; row += teams()) {
      const T* const x = group_start<const T>(problem_, kX, first_row + row);
      T* const to = staged(row);
#pragma unroll 1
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

}  // namespace normkit::cuda
