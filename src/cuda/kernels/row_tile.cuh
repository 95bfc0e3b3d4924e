// A block's piece of its rows, and its way into and out of shared memory.
#pragma once

#include "cuda/kernels/parameters.cuh"
#include "cuda/kernels/segment.cuh"
#include "cuda/kernels/team.cuh"

namespace normkit::cuda {

template <class T, bool kIsPacked>
class RowTile {
  using Transfer = RowPlan::Transfer;

 public:
  Index piece = 0;
  Index first_row;
  Index first = 0;  ///< The piece's first element.
  int rows;
  int length;

  NORMKIT_DEVICE RowTile(const Problem& problem, const RowPlan& plan, const Team& team,
                         unsigned block)
      : problem_(problem),
        plan_(plan),
        team_(team),
        span_(reinterpret_cast<T*>(dynamic_shared_memory())) {
    if (team.size <= kWarp || plan.pieces.count == 1) {
      first_row = static_cast<Index>(block) * plan.rows_per_block;
      rows = static_cast<int>(
          min(static_cast<Index>(plan.rows_per_block), problem.groups - first_row));
      length = static_cast<int>(problem.length);
    } else {
      // Unless a row's pieces must run together, rows vary fastest, so that they share each piece
      // of weight and bias while L2 holds it.
      const bool together = plan.pieces.run_together();
      const auto inner = static_cast<unsigned>(together ? plan.pieces.count : problem.groups);
      piece = together ? block % inner : block / inner;
      first_row = together ? block / inner : block % inner;
      first = piece * plan.pieces.length;
      rows = 1;
      length = static_cast<int>(min(plan.pieces.length, problem.length - first));
    }
    if (!kIsPacked && plan.staging == Transfer::span) span_ += misalignment(start_of(kX, 0));
  }

  [[nodiscard]] NORMKIT_DEVICE int teams() const {
    return team_.size > kWarp ? 1 : static_cast<int>(blockDim.x) >> log2_of(team_.size);
  }

  [[nodiscard]] NORMKIT_DEVICE T* staged(int row) const {
    const bool is_shifted = !kIsPacked && plan_.staging == Transfer::rows;
    return span_ + (row * plan_.pitch) + (is_shifted ? misalignment(start_of(kX, row)) : 0);
  }

  /// For an operand that is contiguous along the row.
  [[nodiscard]] NORMKIT_DEVICE T* start_of(int operand, int row) const {
    return group_start<T>(problem_, operand, first_row + row) + first;
  }

  /// Whether results replace their x, and leave later.
  template <Affine kAffine>
  [[nodiscard]] NORMKIT_DEVICE bool unstages() const {
    return (!kIsPacked && kAffine < Affine::any) || plan_.unstaging != Transfer::none;
  }

  [[nodiscard]] NORMKIT_DEVICE WeightAndBias<Compute<T>>* table(int row) const {
    return reinterpret_cast<WeightAndBias<Compute<T>>*>(dynamic_shared_memory() +
                                                        plan_.tile_bytes) +
           (row * plan_.tabled_runs);
  }

  /// If it `adds`, what it stages is the sum, which it also writes.
  NORMKIT_DEVICE void stage(bool adds, bool fills_table) const {
    transfer<true>(plan_.staging, adds ? kAddend : kX);
    if (fills_table) fill_table();
    if (adds) {
      for_each_segment(plan_.staging, [&](const Segment<T, kIsPacked>& segment, int row) {
        segment.add(start_of(kResidual, row), start_of(kX, row));
      });
    }
    finish_copies();
    __syncthreads();
  }

  /// Sends rows that were transformed where they wait on to y.
  NORMKIT_DEVICE void unstage() const {
    __syncthreads();
    transfer<false>(plan_.unstaging, kY);
  }

 private:
  NORMKIT_DEVICE void fill_table() const {
    const Index run = problem_.reduced()[0].size;
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < rows * plan_.tabled_runs;
         i += static_cast<int>(blockDim.x)) {
      const int row = i / plan_.tabled_runs;
      const Index element = first + ((i - (row * plan_.tabled_runs)) * run);
      table(0)[i] = parameters_at<T>(problem_, first_row + row, min(element, problem_.length - 1));
    }
  }
  /// Calls `visit(segment, its first row)`.
  template <class Visit>
  NORMKIT_DEVICE void for_each_segment(Transfer kind, const Visit& visit) const {
    if (kind == Transfer::span) {
      visit({span_, rows * length, static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)}, 0);
      return;
    }
#pragma unroll 1
    for (int row = team_.index(); row < rows; row += teams())
      visit({staged(row), length, team_.lane, team_.size}, row);
  }

  template <bool kStages>
  NORMKIT_DEVICE void transfer(Transfer kind, int operand) const {
    if (kind <= Transfer::rows) [[likely]] {
      for_each_segment(kind, [&](const Segment<T, kIsPacked>& segment, int row) {
        segment.template copy<kStages>(start_of(operand, row));
      });
      return;
    }
    const Runs runs(problem_, plan_, first);
    const Index gap = gap_between_runs(problem_, operand);
    const Index stride = problem_.reduced()[0].stride[operand];
    const Index start = problem_.reduced().offset(operand, first);
#pragma unroll 1
    for (int row = team_.index(); row < rows; row += teams()) {
      T* const global = group_start<T>(problem_, operand, first_row + row);
      T* const shared = staged(row);
      if (kIsPacked && kind == Transfer::runs) {
#pragma unroll 2
        for (int i = team_.lane * kPackWidth<T>; i < length; i += team_.size * kPackWidth<T>)
          copy_pack<kStages>(shared + i, global + start + i + (runs.of(i) * gap));
      } else if (problem_.reduced_rank <= 2) {
        copy_elements<kStages, 8>(
            shared, [&](int i) { return global + start + (i * stride) + (runs.of(i) * gap); });
      } else {
        copy_elements<kStages, 2>(
            shared, [&](int i) { return global + problem_.reduced().offset(operand, first + i); });
      }
    }
  }

  template <bool kStages, int kAtOnce, class AddressOf>
  NORMKIT_DEVICE void copy_elements(T* shared, const AddressOf& address_of) const {
    // Only loads from global memory are worth having under way together.
    constexpr int kCount = kStages ? kAtOnce : 1;
#pragma unroll 1
    for (int i = team_.lane; i < length; i += kCount * team_.size) {
      std::array<T, kCount> values{};
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        if (const int at = i + (k * team_.size); at < length)
          values[k] = *(kStages ? address_of(at) : shared + at);
      }
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        if (const int at = i + (k * team_.size); at < length)
          *(kStages ? shared + at : address_of(at)) = values[k];
      }
    }
  }

  const Problem& problem_;
  const RowPlan& plan_;
  const Team& team_;
  T* span_;
};

}  // namespace normkit::cuda
