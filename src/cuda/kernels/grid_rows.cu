// Rows too long for a cluster wait in the shared memory of many multiprocessors, so that x is still
// read once. All blocks are resident, and each takes piece after piece.
#include "cuda/kernels/staged_rows.cuh"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// A mailbox starts with all bits set, which is a NaN that no block sends.
template <class C>
NORMKIT_DEVICE void send(C value, volatile C& mailbox) {
  mailbox = isnan(value) ? std::numeric_limits<C>::quiet_NaN() : value;
}

NORMKIT_DEVICE bool is_empty(float mail) { return __float_as_int(mail) == -1; }
NORMKIT_DEVICE bool is_empty(double mail) { return __double_as_longlong(mail) == -1; }

/// Gives every block of a row the same total of their sums.
template <class C>
NORMKIT_DEVICE Sums<C> sum_across_pieces(Team& team, const Sums<C>& own, int piece, int pieces,
                                         volatile Sums<C>* mailboxes) {
  if (team.lane == 0) {
    send(own.first, mailboxes[piece].first);
    send(own.second, mailboxes[piece].second);
  }
  constexpr int kAtOnce = 4;
  Sums<C> total;
#pragma unroll 1
  for (int first = team.lane; first < pieces; first += kAtOnce * team.size) {
    std::array<Sums<C>, kAtOnce> mail;
    for (bool is_missing = true; is_missing;) {
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (const int i = first + (k * team.size); i < pieces)
          mail[k] = {mailboxes[i].first, mailboxes[i].second};
      }
      is_missing = false;
#pragma unroll
      for (const Sums<C>& sums : mail) is_missing |= is_empty(sums.first) || is_empty(sums.second);
      if (is_missing) __nanosleep(200);
    }
    total = total + ((mail[0] + mail[1]) + (mail[2] + mail[3]));
  }
  __syncwarp();
  return team.sum(total);
}

template <class T, Affine kAffine>
__global__ void __launch_bounds__(kMaxStagedTeam, sizeof(T) == 8 ? 1 : 2)
    normalize_grid_rows(const __grid_constant__ RowPlan plan, void* const mailboxes,
                        const __grid_constant__ Problem problem) {
  using C = Compute<T>;
  using Reader = PackReader<T>;
  Team team(plan.team);
  __builtin_assume(team.size > kWarp);
  const auto pieces = static_cast<int>(plan.pieces.count);
  const C inverse_count = 1 / static_cast<C>(static_cast<int>(problem.length));
#pragma unroll 1
  for (unsigned task = blockIdx.x; task < problem.groups * pieces; task += gridDim.x) {
    const RowTile<T, true> tile(problem, plan, team, task);
    tile.stage(plan.fuses_add, kAffine == Affine::any && plan.tabled_runs != 0);
    Summary<C> summary;
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const Sums<C> own = with_statistic(problem.rule.statistic, [&](auto statistic) {
        return sum_across<statistic()>(team, Reader::template sum<statistic()>(
                                                 plan, team, tile.staged(0), tile.length, summary));
      });
      const Sums<C> sums = sum_across_pieces(
          team, own, static_cast<int>(tile.piece), pieces,
          static_cast<Sums<C>*>(mailboxes) + (((tile.first_row * kMaxPasses) + pass) * pieces));
      if (!refine(summary, sums, inverse_count, problem.rule, pass)) break;
    }
    const Transform<C> transform =
        finish(problem, tile.first_row, summary, team.lane == 0 && tile.piece == 0);
    apply_row<Reader, kAffine>(problem, plan, team, tile, 0, transform);
    if (tile.unstages()) tile.unstage();
    __syncthreads();
  }
}

}  // namespace

Index mailbox_bytes(const Problem& problem, const RowPlan& plan) {
  const auto sums = static_cast<Index>(2 * size_of(statistics_dtype(problem.operands[kX].dtype)));
  return problem.groups * kMaxPasses * plan.pieces.count * sums;
}

bool launch_grid_rows(const Problem& problem, const RowPlan& plan, void* mailboxes,
                      const Queue& queue) {
  check(cudaMemsetAsync(mailboxes, 0xFF, static_cast<std::size_t>(mailbox_bytes(problem, plan)),
                        queue.stream),
        queue.operation);
  cudaError_t status = cudaSuccess;
  with_type_and_affine(problem, plan.affine, [&]<class T>(T, auto affine) {
    const auto kernel = normalize_grid_rows<T, affine()>;
    Geometry geometry = plan.geometry(problem.groups);
    geometry.is_cooperative = true;
    const Index resident =
        std::min(resident_blocks(kernel, geometry, queue), kTuning.grid_blocks_per_multiprocessor);
    // With fewer blocks than a row has pieces, they would wait for ever. CUDA refuses too many.
    geometry.blocks =
        std::clamp(resident * queue.device.multiprocessors, plan.pieces.count, geometry.blocks);
    status = try_launch(kernel, geometry, queue, plan, mailboxes, problem);
  });
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    cudaGetLastError();
    return false;
  }
  check(status, queue.operation);
  return true;
}

}  // namespace normkit::cuda
