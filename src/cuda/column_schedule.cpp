#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// Beside the tile, shared memory holds sums and transforms for each column, and perhaps a weight
/// and a bias for each line.
constexpr Index kBookkeepingBytes = 16384;
constexpr Index kMaxParameterLines = 1024;

Index floor_to_power_of_two(Index value) {
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(value, 1))));
}

Pieces cut(Index length, Index count, bool form_cluster) {
  const Index piece = ceil_div(length, count);
  const Index pieces = ceil_div(length, piece);
  return {pieces, piece, form_cluster && pieces > 1};
}

/// Whether weight and bias are constant along the first `count` of `axes`.
bool parameters_ignore(const AxisSpan<kOperandCount>& axes, int count) {
  return std::all_of(axes.axes, axes.axes + std::min(count, axes.rank),
                     [](const Axis<kOperandCount>& axis) {
                       return axis.stride[kWeight] == 0 && axis.stride[kBias] == 0;
                     });
}

bool columns_lie_in_packs(const Problem& problem) {
  const Index width = side_by_side(size_of(problem.operands[kX].dtype));
  return problem.reduced_rank == 1 && lies_in_packs(problem, kX, problem.kept()[0], width) &&
         lies_in_packs(problem, kY, problem.kept()[0], width);
}

class Planner {
 public:
  Planner(const Problem& problem, const DeviceProperties& device)
      : problem_(problem),
        device_(device),
        size_(static_cast<Index>(size_of(problem.operands[kX].dtype))),
        width_(side_by_side(size_of(problem.operands[kX].dtype))) {
    plan_.block = static_cast<int>(kTuning.column_block);
    plan_.is_packed = columns_lie_in_packs(problem);
  }

  ColumnPlan plan(Phase phase) {
    if (phase == Phase::apply || problem_.rule.statistic == Statistic::given) {
      plan_application();
    } else if (!plan_resident()) {
      plan_summaries();
      return plan_;
    }
    plan_.parameters = choose_parameters();
    return plan_;
  }

 private:
  /// Makes lines about this wide, and returns their width.
  Index set_line(Index bytes) {
    const Index useful = floor_to_power_of_two((2 * ceil_div(problem_.groups, width_)) - 1);
    const Index lanes =
        std::min({floor_to_power_of_two(bytes / (width_ * size_)), useful, Index{plan_.block}});
    plan_.lanes = static_cast<int>(lanes);
    plan_.tiles = ceil_div(problem_.groups, lanes * width_);
    return lanes * width_ * size_;
  }

  bool plan_resident() {
    const Index length = problem_.length;
    const Index most_blocks = device_.has_hopper_features ? kTuning.max_cluster : 1;
    const Index most_bytes = kTuning.max_resident_bytes - kBookkeepingBytes;
    for (Index narrowest = kTuning.line_lanes * width_ * size_; narrowest >= 64; narrowest /= 2) {
      const Index bytes =
          length * set_line(std::max(narrowest, kTuning.column_tile_bytes / length));
      const Index blocks = std::max(ceil_div(bytes, kTuning.column_tile_bytes),
                                    ceil_div(length, kMaxParameterLines));
      if (bytes > most_blocks * most_bytes || length > most_blocks * kMaxParameterLines) continue;
      plan_.pieces = cut(length, std::min(blocks, most_blocks), true);
      plan_.is_resident = true;
      return true;
    }
    return false;
  }

  // The partials may take a hundredth of the input, or half a megabyte. Narrower lines then make up
  // for fewer slabs.
  void plan_summaries() {
    constexpr auto kPartialBytes = static_cast<Index>(sizeof(Partial));
    const Index length = problem_.length;
    const Index wanted_blocks =
        device_.multiprocessors * kTuning.streamed_blocks_per_multiprocessor;
    const Index affordable =
        std::max({length * size_ / (100 * kPartialBytes),
                  (Index{512} << 10) / (kPartialBytes * problem_.groups), Index{1}});
    const Index line = set_line(std::clamp<Index>(
        problem_.groups * size_ * affordable / wanted_blocks, 64, kTuning.streamed_line_bytes));
    const Index slabs = std::min({std::max<Index>(wanted_blocks / plan_.tiles, 1), affordable,
                                  ceil_div(length * line, kTuning.column_tile_bytes)});
    plan_.pieces = cut(length, std::max(slabs, ceil_div(length, kMaxFrameLength)), false);
    plan_.pieces.need_merging = true;
  }

  void plan_application() {
    const Index length = problem_.length;
    const Index line =
        set_line(std::max(kTuning.streamed_line_bytes, kTuning.column_tile_bytes / length));
    const Index slab = std::min(kTuning.column_tile_bytes / line, kMaxParameterLines);
    plan_.pieces = cut(length, ceil_div(length, slab), false);
  }

  [[nodiscard]] ColumnPlan::Parameters choose_parameters() const {
    using enum ColumnPlan::Parameters;
    if (!problem_.has(kWeight) && !problem_.has(kBias)) return none;
    if (parameters_ignore(problem_.reduced(), kMaxRank)) return by_column;
    const bool tiles_stay_inside = problem_.kept()[0].size % (plan_.lanes * width_) == 0;
    return parameters_ignore(problem_.kept(), tiles_stay_inside ? 1 : kMaxRank) ? by_line : any;
  }

  const Problem& problem_;
  const DeviceProperties& device_;
  Index size_;
  Index width_;
  ColumnPlan plan_{};
};

}  // namespace

ShortGroups classify_short_groups(const Problem& problem) {
  if (problem.length > kMaxShortColumn || problem.rule.statistic == Statistic::given ||
      !parameters_ignore(problem.kept(), kMaxRank))
    return ShortGroups::none;
  if (problem.groups_are_interleaved())
    return columns_lie_in_packs(problem) ? ShortGroups::packed_columns : ShortGroups::columns;

  const auto is_dense = [&](int operand) {
    return !problem.has(operand) ||
           (problem.reduced()[0].stride[operand] == 1 &&
            problem.kept()[0].stride[operand] == problem.length &&
            reinterpret_cast<std::uintptr_t>(problem.operands[operand].data) % kPackBytes == 0);
  };
  const bool suits = problem.length > 1 && problem.length <= kMaxShortRow &&
                     problem.kept_rank == 1 && is_dense(kX) && is_dense(kY);
  return suits ? ShortGroups::rows : ShortGroups::none;
}

ColumnPlan plan_columns(const Problem& problem, Phase phase, const DeviceProperties& device) {
  return Planner(problem, device).plan(phase);
}

}  // namespace normkit::cuda
