#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

Index floor_to_power_of_two(Index value) {
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(value, 1))));
}

Pieces cut(Index length, Index count, bool form_cluster) {
  const Index piece = ceil_div(length, count);
  const Index pieces = ceil_div(length, piece);
  return {pieces, piece, form_cluster && pieces > 1};
}

}  // namespace

ColumnPlan plan_columns(const Problem& problem, Phase phase, const DeviceProperties& device) {
  const std::size_t element_size = size_of(problem.operands[kX].dtype);
  const auto size = static_cast<Index>(element_size);
  const Index width = side_by_side(element_size);
  const Index pack = width * size;
  const Index length = problem.length;
  ColumnPlan plan{};
  plan.block = static_cast<int>(kTuning.column_block);
  plan.is_packed = problem.reduced_rank == 1 &&
                   lies_in_packs(problem, kX, problem.kept()[0], width) &&
                   lies_in_packs(problem, kY, problem.kept()[0], width);
  const Index useful_lanes = floor_to_power_of_two((2 * ceil_div(problem.groups, width)) - 1);
  const auto set_line = [&](Index bytes) {
    plan.lanes = static_cast<int>(
        std::min({floor_to_power_of_two(bytes / pack), useful_lanes, Index{plan.block}}));
    return plan.lanes * pack;
  };

  const bool only_applies = phase == Phase::apply || problem.rule.statistic == Statistic::given;
  if (!only_applies) {
    const Index blocks = device.has_hopper_features ? kTuning.max_cluster : 1;
    for (const Index narrowest : {kTuning.line_bytes, kTuning.line_bytes / 2}) {
      const Index bytes =
          length * set_line(std::max(narrowest, kTuning.column_tile_bytes / length));
      if (bytes > blocks * (kTuning.max_resident_bytes - (Index{8} << 10))) continue;
      plan.pieces = cut(length, std::min(ceil_div(bytes, kTuning.column_tile_bytes), blocks), true);
      plan.is_resident = true;
      return plan;
    }
  }

  const Index wanted_blocks = device.multiprocessors * kTuning.streamed_blocks_per_multiprocessor;
  if (only_applies) {
    const Index line =
        set_line(std::max(kTuning.streamed_line_bytes, kTuning.column_tile_bytes / length));
    plan.pieces = cut(length, ceil_div(length * line, kTuning.column_tile_bytes), false);
    return plan;
  }
  // The partials may take a hundredth of the input, or half a megabyte. Narrower lines then make up
  // for fewer slabs.
  constexpr auto kPartialBytes = static_cast<Index>(sizeof(Partial));
  const Index affordable =
      std::max({length * size / (100 * kPartialBytes),
                (Index{512} << 10) / (kPartialBytes * problem.groups), Index{1}});
  const Index line = set_line(std::clamp(problem.groups * size * affordable / wanted_blocks,
                                         kTuning.line_bytes / 2, kTuning.streamed_line_bytes));
  const Index tiles = ceil_div(problem.groups * size, line);
  const Index slabs = std::min({ceil_div(wanted_blocks, tiles), affordable,
                                ceil_div(length * line, kTuning.column_tile_bytes)});
  plan.pieces = cut(length, std::max(slabs, ceil_div(length, kMaxFrameLength)), false);
  return plan;
}

}  // namespace normkit::cuda
