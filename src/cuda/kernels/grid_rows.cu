// Rows too long for a cluster wait in the shared memory of many multiprocessors, so that x is still
// read once. All blocks are resident, and each takes piece after piece.
#include "cuda/kernels/staged_rows.cuh"
#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// A slot starts with all bits set, which is a NaN that no block sends.
template <class C>
NORMKIT_DEVICE void send(C value, volatile C& slot) {
  slot = isnan(value) ? std::numeric_limits<C>::quiet_NaN() : value;
}

NORMKIT_DEVICE bool is_empty(float received) { return __float_as_int(received) == -1; }
NORMKIT_DEVICE bool is_empty(double received) { return __double_as_longlong(received) == -1; }

/// Gives every block of a row the same total of their sums.
template <class C>
NORMKIT_DEVICE Sums<C> sum_across_pieces(Team& team, const Sums<C>& own, int piece, int pieces,
                                         volatile Sums<C>* exchange_buffer) {
  if (team.lane == 0) {
    send(own.sum, exchange_buffer[piece].sum);
    send(own.sum_of_squares, exchange_buffer[piece].sum_of_squares);
  }
  constexpr int kAtOnce = 4;
  Sums<C> total;
#pragma unroll 1
  for (int first = team.lane; first < pieces; first += kAtOnce * team.size) {
    std::array<Sums<C>, kAtOnce> received;
    for (bool is_missing = true; is_missing;) {
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (const int i = first + (k * team.size); i < pieces)
          received[k] = {exchange_buffer[i].sum, exchange_buffer[i].sum_of_squares};
      }
      is_missing = false;
#pragma unroll
      for (const Sums<C>& sums : received)
        is_missing |= is_empty(sums.sum) || is_empty(sums.sum_of_squares);
      if (is_missing) __nanosleep(200);
    }
    total = total + ((received[0] + received[1]) + (received[2] + received[3]));
  }
  __syncwarp();
  return team.sum(total);
}

template <class T, Affine kAffine>
__global__ void __launch_bounds__(kMaxStagedTeam, sizeof(T) == 8 ? 1 : 2)
    normalize_grid_rows(const __grid_constant__ RowPlan plan, void* const exchange_buffer,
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
      const Sums<C> own = with_statistic(statistic_of<kAffine>(problem), [&](auto statistic) {
        return sum_across<statistic()>(team, Reader::template sum<statistic()>(
                                                 plan, team, tile.staged(0), tile.length, summary));
      });
      const Sums<C> sums = sum_across_pieces(team, own, static_cast<int>(tile.piece), pieces,
                                             static_cast<Sums<C>*>(exchange_buffer) +
                                                 (((tile.first_row * kMaxPasses) + pass) * pieces));
      if (!refine(summary, sums, inverse_count, problem.rule, pass)) break;
    }
    const Transform<C> transform =
        finish(problem, tile.first_row, summary, team.lane == 0 && tile.piece == 0);
    apply_row<Reader, kAffine>(problem, plan, team, tile, 0, transform);
    if (tile.template unstages<kAffine>()) tile.unstage();
    __syncthreads();
  }
}

}  // namespace

bool launch_grid_rows(const Problem& problem, const RowPlan& plan, void* exchange_buffer,
                      const Queue& queue) {
  check(cudaMemsetAsync(exchange_buffer, 0xFF,
                        static_cast<std::size_t>(exchange_bytes(problem, plan)), queue.stream),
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
    status = try_launch(kernel, geometry, queue, plan, exchange_buffer, problem);
  });
  return was_accepted(status, queue);
}

}  // namespace normkit::cuda
