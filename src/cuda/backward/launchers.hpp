// The backward kernels, and the shapes in which they are launched.
#pragma once

#include "backward/problem.hpp"
#include "backward/steps.hpp"
#include "cuda/device.hpp"

namespace normkit::cuda {

/// A team takes every `teams`th row, the next of which is always on its way to shared memory.
struct BackwardRowPlan {
  int packs_per_thread;
  int team;
  int block;
  int streams;  ///< x, dy, and dsum if there is one.
  Index blocks;
  Index shared_bytes;
};

inline constexpr int kMaxBackwardTeam = 512;
/// Rows of a team that shared memory holds. More in flight only make the stores wait.
inline constexpr int kBackwardStages = 2;

/// A thread keeps a weight and two sums for each of this many elements, or half as many again.
inline constexpr int kBackwardElements = 16;

/// Each block leaves its Σdy and Σdy·x̂ of each column in `sums`, unless that is null.
void launch_backward_rows(const backward::Gradients& problem, const BackwardRowPlan& plan,
                          Sums<float>* sums, const Queue& queue);

/// A thread takes `width` neighbouring elements at a time: of one cell, or one each of as many
/// cells.
struct SweepPlan {
  bool runs_across_cells;
  int width;
  int members;  ///< The threads that share a piece of a cell; a power of two.
};

inline constexpr int kSweepBlock = 256;
inline constexpr int kSweepWidth = 4;

void launch_sweep(const backward::Sweep& sweep, const SweepPlan& plan, const Queue& queue);
void launch_finish(const backward::Finish& finish, const Queue& queue);
/// For what `backward::finish_columns` makes of the sums that `launch_backward_rows` leaves.
void launch_finish_columns(const backward::Finish& finish, const Queue& queue);
void launch_mend(const backward::Mend& mend, const Queue& queue);
void launch_lrn_gradients(const backward::LrnGradients& problem, const Queue& queue);

}  // namespace normkit::cuda
