// Chooses the kernels for a backward pass, and their shapes.
#include <algorithm>
#include <optional>

#include "cuda/schedules.hpp"

namespace normkit::cuda {
namespace {

constexpr Index kMaxRowSharedBytes = Index{96} << 10;
constexpr Index kResidentThreads = 512;
/// A thread's sums for the parameters are float32 chains of this many terms at most.
constexpr Index kMaxRowsPerTeam = 128;
/// With fewer, the blocks' sums would be a large part of the traffic.
constexpr Index kMinRowsPerBlock = 8;

}  // namespace

std::optional<GradientRowPlan> plan_gradient_rows(const Gradients& problem, int multiprocessors) {
  if (!problem.has_plain_rows()) return std::nullopt;
  const Index width = kPackBytes / static_cast<Index>(size_of(problem.dtype()));
  for (const int role : {kX, kDy, kDx, kDsum}) {
    if (!lies_in_packs(problem, role, problem.reduced(), width)) return std::nullopt;
  }
  const auto team_for = [&](Index elements) {
    const Index threads = ceil_div(problem.length, elements);
    return threads <= kWarp ? ceil_to_power_of_two(threads) : round_up<Index>(threads, kWarp);
  };
  // Whichever leaves fewer places empty.
  constexpr Index kFew = kGradientElements;
  constexpr Index kMany = kFew * 3 / 2;
  const bool takes_many =
      team_for(kFew) > kMaxGradientTeam || team_for(kMany) * kMany < team_for(kFew) * kFew;
  const Index elements = takes_many ? kMany : kFew;
  const Index team = team_for(elements);
  const Index block = team > kWarp ? team : 128;
  const Index streams = problem.has(kDsum) ? 3 : 2;
  const Index shared_bytes = kGradientBuffers * block * (elements / width) * streams * kPackBytes;
  const Index resident = std::max<Index>(kResidentThreads / block, 1);
  if (team > kMaxGradientTeam || shared_bytes > kMaxRowSharedBytes) return std::nullopt;

  const Index turns = ceil_div(problem.groups, block / team);
  const Index wave = std::min(resident, 2 * kMaxRowSharedBytes / shared_bytes) * multiprocessors;
  Index blocks = std::min(turns, wave * ceil_div(turns, wave * kMaxRowsPerTeam));
  if (problem.has_parameter_gradients())
    blocks = std::min(blocks, std::max<Index>(problem.groups / kMinRowsPerBlock, multiprocessors));
  return GradientRowPlan{.packs_per_thread = static_cast<int>(elements / width),
                         .team = static_cast<int>(team),
                         .block = static_cast<int>(block),
                         .streams = static_cast<int>(streams),
                         .blocks = blocks,
                         .shared_bytes = shared_bytes};
}

SweepPlan plan_sweep(const Sweep& sweep) {
  constexpr Index kFewestSteps = 8;
  const bool across = sweep.groups_are_interleaved() || sweep.length == 1;
  bool is_packed = across || sweep.reduced()[0].size % kSweepWidth == 0;
  for (const int operand : {Sweep::x, Sweep::dy, Sweep::dx, Sweep::dsum})
    is_packed = is_packed &&
                lies_in_packs(sweep, operand, across ? sweep.kept() : sweep.reduced(), kSweepWidth);
  const Index width = is_packed ? kSweepWidth : 1;
  const Index steps = across ? sweep.length : sweep.length / width;
  const Index lanes =
      across ? std::min<Index>(kWarp, ceil_to_power_of_two(sweep.groups / width)) : 1;
  const Index least = across ? 1 : std::min<Index>(ceil_to_power_of_two(steps), 8);
  const Index members =
      std::clamp(ceil_to_power_of_two(ceil_div(steps, kFewestSteps)), least, kSweepBlock / lanes);
  return {across, static_cast<int>(width), static_cast<int>(members)};
}

Index sweep_piece_length(const Sweep& sweep) {
  constexpr Index kEnoughBlocks = 2048;
  const SweepPlan plan = plan_sweep(sweep);
  const Index steps = std::clamp<Index>(
      sweep.groups * sweep.length / (kEnoughBlocks * kSweepBlock * plan.width), 8, 128);
  return round_up<Index>(steps, 4) * plan.members * (plan.runs_across_cells ? 1 : plan.width);
}

}  // namespace normkit::cuda
