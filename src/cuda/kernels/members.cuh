// Teams whose members may lie anywhere in a block, so that neighbouring threads can belong to
// neighbouring teams.
#pragma once

#include "core/coefficients.hpp"
#include "cuda/kernels/team.cuh"

namespace normkit::cuda {

class Members {
 public:
  int own;  ///< This thread's number in its team.

  /// `count` is a power of two, as is the size of the block.
  NORMKIT_DEVICE Members(int count, bool teams_are_interleaved)
      : count_(count), teams_(static_cast<int>(blockDim.x) >> log2_of(count)) {
    const auto thread = static_cast<int>(threadIdx.x);
    own = teams_are_interleaved ? thread >> log2_of(teams_) : thread & (count - 1);
    team_ = teams_are_interleaved ? thread & (teams_ - 1) : thread >> log2_of(count);
    spacing_ = teams_are_interleaved ? teams_ : 1;
  }

  /// This team's number, if its block has that one.
  [[nodiscard]] NORMKIT_DEVICE Index team_in_block(Index block) const {
    return (block * teams_) + team_;
  }

  /// The whole block takes part, and member 0 gets its team's sum.
  template <int kMaxBlock>
  [[nodiscard]] NORMKIT_DEVICE GradientSums<double> sum(GradientSums<double> sums) const {
    __shared__ double2 shared[kMaxBlock];  // NOLINT(*-avoid-c-arrays)
#pragma unroll 1
    for (int half = count_ / 2; half > 0; half /= 2) {
      // A member writes only once, after its last read, and only one other reads that.
      if (own >= half && own < 2 * half) shared[threadIdx.x] = {sums.plain, sums.weighted};
      __syncthreads();
      if (own >= half) continue;
      const double2 other = shared[threadIdx.x + (half * spacing_)];
      sums = sums + GradientSums<double>{other.x, other.y};
    }
    __syncthreads();
    return sums;
  }

 private:
  int count_;
  int teams_;
  int team_;
  int spacing_;
};

}  // namespace normkit::cuda
