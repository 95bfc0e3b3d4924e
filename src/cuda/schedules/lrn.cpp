// In place, one thread or one block owns every channel of a pixel. All kernels add a window in the
// same order, so the choice among them changes no bits.
#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

constexpr Index kTileBytes = 32768;
constexpr Index kMaxTileBytes = 45056;
/// Fewer channels than this would spend too much on the halo.
constexpr Index kMinSlidingChannels = 16;

bool both_lie_in_packs(const LrnProblem& problem, const Axis<2>& line, Index width) {
  return lies_in_packs(problem, kX, {&line, 1}, width) &&
         lies_in_packs(problem, kY, {&line, 1}, width);
}

LrnPlan plan_tiled(const LrnProblem& problem, Index size, bool in_place) {
  LrnPlan plan{};
  plan.block = 256;
  const Index staged_size = std::max<Index>(size, 4);
  const Index halo = problem.taps() - 1;
  // Moving the halo down needs a chunk at least as long.
  const Index least_chunk = std::min(problem.length, std::max<Index>(halo, 32));
  const Index most_pixels = kMaxTileBytes / ((least_chunk + halo) * staged_size);
  if (most_pixels == 0) {
    plan.kernel = LrnPlan::Kernel::direct;
    return plan;
  }
  const Index fitting = kTileBytes / ((problem.length + halo) * staged_size);
  const Index wanted = std::max<Index>(fitting, problem.groups_are_interleaved() ? 64 : 1);
  const Index pixels = std::bit_floor(
      static_cast<unsigned>(std::min({wanted, most_pixels, problem.groups, Index{plan.block}})));
  plan.kernel = LrnPlan::Kernel::tiled;
  plan.pixels_per_block = static_cast<int>(pixels);
  plan.lanes = plan.block / plan.pixels_per_block;
  plan.chunk = static_cast<int>(
      std::clamp((kTileBytes / (pixels * staged_size)) - halo, least_chunk, problem.length));
  plan.channels_per_block = in_place ? problem.length : plan.chunk;
  plan.blocks_per_cut = ceil_div(problem.groups, pixels);
  return plan;
}

}  // namespace

LrnPlan plan_lrn(const LrnProblem& problem, const DeviceProperties& device) {
  const std::size_t element_size = size_of(problem.operands[kX].dtype);
  const auto size = static_cast<Index>(element_size);
  const bool in_place = problem.operands[kX].data == problem.operands[kY].data;
  if (std::max(problem.below, problem.above) > kMaxRegisterReach)
    return plan_tiled(problem, size, in_place);

  LrnPlan plan{};
  plan.block = static_cast<int>(kTuning.lrn_block);
  if (problem.groups_are_interleaved() && problem.kept()[0].size >= 8) {
    const Index width = side_by_side(element_size);
    plan.kernel = LrnPlan::Kernel::sliding;
    plan.is_packed = both_lie_in_packs(problem, problem.kept()[0], width);
    const Index threads = problem.groups / (plan.is_packed ? width : 1);
    if (!plan.is_packed) plan.block = static_cast<int>(kTuning.unpacked_lrn_block);
    plan.blocks_per_cut = ceil_div<Index>(threads, plan.block);
    const Index cuts =
        in_place
            ? 1
            : ceil_div(device.multiprocessors * kTuning.lrn_threads_per_multiprocessor, threads);
    plan.channels_per_block = round_up(ceil_div(problem.length, cuts), kMinSlidingChannels);
    return plan;
  }

  // A thread's neighbours must hold the whole reach of its window.
  const Index width = std::max<Index>(kPackBytes / size, kMaxRegisterReach);
  const Index packs = problem.length / width;
  if (both_lie_in_packs(problem, problem.reduced()[0], width) &&
      (!in_place || packs <= kMaxLrnBlock)) {
    plan.kernel = LrnPlan::Kernel::neighbours;
    if (in_place) plan.block = static_cast<int>(std::max<Index>(256 / packs, 1) * packs);
    return plan;
  }
  return plan_tiled(problem, size, in_place);
}

}  // namespace normkit::cuda
