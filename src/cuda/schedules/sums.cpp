// Lays out the terms of an output that is a sum.
#include <algorithm>

#include "cuda/schedules.hpp"

namespace normkit::cuda {

bool is_summed(const Gradients& problem, int role) {
  return problem.has(role) &&
         (role < kDxScale || !problem.is_whole(role) || problem.groups * problem.length == 0);
}

void add_summed_output(const Gradients& problem, int role, const SumTable* table, Index first,
                       SumPlan& plan) {
  using enum SummedOutput::Track;
  AxisTable<kTracks> axes({}, 0);
  const auto add = [&](const Axis<kTracks>& axis) {
    if (axis.size == 1) return;
    if (axis.stride[kOutput] == 0) axes.reduced_mask |= 1U << axes.rank;
    axes.axes.at(axes.rank++) = axis;
  };
  std::array<Index, 2> numbers = {1, 1};
  for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
    const Axis<kGradientRoles>& from = problem.axes[i];
    Axis<kTracks> axis = {from.size, {}};
    axis.stride[kOutput] = from.stride[role];
    // Axes are sorted by the first track.
    axis.stride[kEntry] = table != nullptr ? table->strides[i] : from.stride[kX];
    if (table == nullptr) {
      axis.stride[kOfX] = from.stride[kX];
      axis.stride[kOfDy] = from.stride[kDy];
    }
    const int side = i < problem.kept_rank ? 0 : 1;
    if (table == nullptr || problem.has_neighbours) axis.stride[kGroup + side] = numbers[side];
    numbers[side] *= from.size;
    if (table != nullptr && table->outermost_size != 0 && i == problem.kept_rank - 1)
      axis.size = table->outermost_size;
    if (table == nullptr || axis.stride[kEntry] != 0) add(axis);
  }
  if (table != nullptr) add({table->parts, {table->part_stride}});

  SummedOutput& output = plan.outputs.at(plan.count++);
  output.operands[kOutput] = problem.operands[role];
  output.arrange(axes);
  output.role = role;
  output.first = first;
  output.has_adjacent_members = !output.groups_are_interleaved();
  // Neighbouring sums fill some sectors, unless that would leave most multiprocessors idle.
  const Index lanes =
      output.has_adjacent_members
          ? 1
          : std::min<Index>(ceil_to_power_of_two(output.groups), output.groups < 2048 ? 8 : kWarp);
  const Index batch = plan.source == SumPlan::Source::partials ? 9
                      : plan.source == SumPlan::Source::cells  ? 1
                                                               : 4;
  // A thread's fixed work is that of dozens of terms, so more than fill the device only cost time.
  constexpr Index kEnoughThreads = 65536;
  output.members = static_cast<int>(std::min(
      {ceil_to_power_of_two(ceil_div(output.length, batch)), kSumBlock / lanes,
       std::max<Index>(
           ceil_to_power_of_two(ceil_div(kEnoughThreads, std::max<Index>(output.groups, 1))),
           output.has_adjacent_members ? kWarp : 1)}));
}

}  // namespace normkit::cuda
