// Lays out the terms of an output that is a sum.
#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"

namespace normkit::cuda {

bool is_summed(const Gradients& problem, int role) {
  return problem.has(role) &&
         (role < kDxScale || !problem.is_whole(role) || problem.groups * problem.length == 0);
}

void add_summed_output(const Gradients& problem, int role, const SumTable* table, Index first,
                       SumPlan& plan) {
  using enum SummedOutput::Track;
  AxisTable<SummedOutput::kTracks> axes({}, 0);
  const auto add = [&](const Axis<SummedOutput::kTracks>& axis) {
    if (axis.size == 1) return;
    if (axis.stride[kOutput] == 0) axes.reduced_mask |= 1U << axes.rank;
    axes.axes.at(axes.rank++) = axis;
  };
  std::array<Index, 2> numbers = {1, 1};
  for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
    const Axis<kGradientRoles>& from = problem.axes[i];
    Axis<SummedOutput::kTracks> axis = {from.size, {}};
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

void find_plain_sums(const Gradients& problem, SumPlan& plan) {
  using enum SummedOutput::Track;
  if (plan.count == 0 || plan.source != SumPlan::Source::partials ||
      problem.dtype() == DType::float64)
    return;
  const SummedOutput& one = plan.outputs[0];
  const Axis<SummedOutput::kTracks>& elements = one.axes[0];
  const Axis<SummedOutput::kTracks>& parts = one.axes[1];
  PlainSums plain;
  for (int i = 0; i < plan.count; ++i) {
    const SummedOutput& own = plan.outputs[i];
    const Index output_stride = own.axes[0].stride[kOutput];
    const bool is_plain =
        (own.role == kDweight || own.role == kDbias) && own.kept_rank == 1 &&
        own.reduced_rank == 1 && own.groups == one.groups && own.length == one.length &&
        own.axes[0].stride[kEntry] == elements.stride[kEntry] &&
        own.axes[1].stride[kEntry] == parts.stride[kEntry] &&
        own.operands[kOutput].dtype == one.operands[kOutput].dtype &&
        std::abs(output_stride) <= kMaxDividend &&
        own.first + (own.groups * elements.stride[kEntry]) + (own.length * parts.stride[kEntry]) <=
            kMaxDividend / 2;
    if (!is_plain) return;
    plain.outputs.at(i) = {own.operands[kOutput].data, static_cast<int>(output_stride),
                           static_cast<int>(own.first)};
  }
  const Index lanes = kSumBlock / std::min<Index>(one.members, kSumBlock / 8);
  plain.dtype = one.operands[kOutput].dtype;
  plain.blocks_of_output = static_cast<int>(ceil_div(one.groups, lanes));
  plain.blocks = plan.count * plain.blocks_of_output;
  plain.count = static_cast<int>(one.groups);
  plain.parts = static_cast<int>(one.length);
  plain.stride = static_cast<int>(elements.stride[kEntry]);
  plain.part_stride = static_cast<int>(parts.stride[kEntry]);
  plain.lane_bits = std::countr_zero(static_cast<std::uint64_t>(lanes));
  plan.plain = plain;
}

}  // namespace normkit::cuda
