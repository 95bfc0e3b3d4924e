// Chooses the kernels for a backward pass, and their shapes.
#include <algorithm>
#include <optional>

#include "backward/stages.hpp"
#include "cuda/backward/launchers.hpp"
#include "cuda/schedules.hpp"
#include "cuda/scratch.hpp"

namespace normkit {
namespace cuda {
namespace {

using backward::Gradients;
using backward::Role;
using backward::Sweep;

constexpr Index kMaxRowSharedBytes = Index{96} << 10;
constexpr Index kResidentThreads = 512;
/// A thread's sums for the parameters are float32 chains of this many terms at most.
constexpr Index kMaxRowsPerTeam = 128;
/// With fewer, the blocks' sums would be a large part of the traffic.
constexpr Index kMinRowsPerBlock = 8;

std::optional<BackwardRowPlan> plan_rows(const Gradients& problem, const DeviceProperties& device) {
  if (!problem.has_plain_rows()) return std::nullopt;
  const Index width = kPackBytes / static_cast<Index>(size_of(problem.dtype()));
  for (const int role : {Role::x, Role::dy, Role::dx, Role::dsum}) {
    if (!lies_in_packs(problem, role, problem.reduced(), width)) return std::nullopt;
  }
  const auto team_for = [&](Index elements) {
    const Index threads = ceil_div(problem.length, elements);
    return threads <= kWarp ? ceil_to_power_of_two(threads) : round_up<Index>(threads, kWarp);
  };
  // Whichever leaves fewer places empty.
  constexpr Index kFew = kBackwardElements;
  constexpr Index kMany = kFew * 3 / 2;
  const bool takes_many =
      team_for(kFew) > kMaxBackwardTeam || team_for(kMany) * kMany < team_for(kFew) * kFew;
  const Index elements = takes_many ? kMany : kFew;
  const Index team = team_for(elements);
  const Index block = team > kWarp ? team : 128;
  const Index streams = problem.has(Role::dsum) ? 3 : 2;
  const Index shared_bytes = kBackwardStages * block * (elements / width) * streams * kPackBytes;
  const Index resident = std::max<Index>(kResidentThreads / block, 1);
  if (team > kMaxBackwardTeam || shared_bytes > kMaxRowSharedBytes) return std::nullopt;

  const Index turns = ceil_div(problem.groups, block / team);
  const Index wave =
      std::min(resident, 2 * kMaxRowSharedBytes / shared_bytes) * device.multiprocessors;
  Index blocks = std::min(turns, wave * ceil_div(turns, wave * kMaxRowsPerTeam));
  if (problem.has_parameter_gradients())
    blocks = std::min(blocks,
                      std::max<Index>(problem.groups / kMinRowsPerBlock, device.multiprocessors));
  return BackwardRowPlan{.packs_per_thread = static_cast<int>(elements / width),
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

void launch_step(const Sweep& sweep, const Queue& queue) {
  launch_sweep(sweep, plan_sweep(sweep), queue);
}

void launch_step(const backward::Finish& finish, const Queue& queue) {
  if (finish.groups > 0) launch_finish(finish, queue);
}

void launch_step(const backward::Mend& mend, const Queue& queue) { launch_mend(mend, queue); }

class BackwardBackend final : public backward::Backend {
 public:
  void run(const Gradients& problem, const Job& job) const override {
    const DeviceScope scope(job);
    const Queue queue = scope.queue();
    const std::optional<BackwardRowPlan> plan = plan_rows(problem, queue.device);
    if (!plan) {
      return backward::run_in_stages(
          problem, job, sweep_piece_length, [&](Index bytes) { return Scratch(job, queue, bytes); },
          [&](const auto& step) { launch_step(step, queue); });
    }
    const Index pieces = problem.has_parameter_gradients() ? plan->blocks : 0;
    const Index bytes = pieces * problem.length * static_cast<Index>(sizeof(Sums<float>));
    if (job.answer_scratch_query(bytes)) return;
    const Scratch scratch(job, queue, bytes);
    launch_backward_rows(problem, *plan, reinterpret_cast<Sums<float>*>(scratch.data()), queue);
    if (pieces > 0)
      launch_finish_columns(
          backward::finish_columns(problem, {scratch.data(), problem.length, pieces, true}), queue);
  }

  void run(const backward::LrnGradients& problem, const Job& job) const override {
    const DeviceScope scope(job);
    if (!job.answer_scratch_query(0)) launch_lrn_gradients(problem, scope.queue());
  }
};

constexpr BackwardBackend kBackwardBackend;

}  // namespace
}  // namespace cuda

const backward::Backend& backward::cuda_backend() { return cuda::kBackwardBackend; }

}  // namespace normkit
