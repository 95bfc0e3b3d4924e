#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

constexpr Index kSectorBytes = 32;
/// Shared memory may hold a weight and a bias for each line of a tile.
constexpr Index kMaxParameterLines = 1024;
/// Beside a column this short, even one partial would be too much extra memory.
constexpr Index kMaxUnsplitBytes = 4096;

Index floor_to_power_of_two(Index value) {
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(value, 1))));
}

Pieces cut(Index length, Index count, bool form_cluster) {
  const Index piece = ceil_div(length, count);
  const Index pieces = ceil_div(length, piece);
  return {pieces, piece, form_cluster && pieces > 1};
}

/// Whether weight and bias are constant along the first `count` of `axes`.
bool parameters_ignore(const AxisSpan<kForwardRoles>& axes, int count) {
  return std::all_of(axes.axes, axes.axes + std::min(count, axes.rank),
                     [](const Axis<kForwardRoles>& axis) {
                       return axis.stride[kWeight] == 0 && axis.stride[kBias] == 0;
                     });
}

bool stores_plainly(const Problem& problem) {
  return !problem.epilogue.has_activation() && !problem.changes_type();
}

bool columns_lie_in_packs(const Problem& problem) {
  const Index width = side_by_side(size_of(problem.operands[kX].dtype));
  return problem.reduced_rank == 1 && lies_in_packs(problem, kX, problem.kept(), width) &&
         lies_in_packs(problem, kY, problem.kept(), width);
}

class Planner {
 public:
  Planner(const Problem& problem, const DeviceProperties& device)
      : problem_(problem),
        device_(device),
        size_(static_cast<Index>(size_of(problem.operands[kX].dtype))),
        width_(side_by_side(size_of(problem.operands[kX].dtype))) {
    plan_.is_packed = columns_lie_in_packs(problem);
  }

  ColumnPlan plan(Phase phase) {
    const bool sums = phase != Phase::apply && problem_.rule.statistic != Statistic::given;
    plan_.bundle = sums ? problem_.bundle : 1;
    plan_.bundle_divisor = SmallDivisor(plan_.bundle);
    plan_.block = static_cast<int>(kTuning.column_block);
    if (!sums) {
      plan_application();
    } else if (!plan_resident()) {
      plan_summaries();
    }
    lay_out_memory();
    if (plan_.is_resident) plan_.lookahead = plan_lookahead(problem_, plan_.geometry(), device_);
    plan_.stages_pairs = plan_.is_packed && 2 * width_ * size_ == kPackBytes &&
                         plan_.lanes % 2 == 0 &&
                         lies_in_packs(problem_, kX, problem_.kept(), 2 * width_);
    return plan_;
  }

 private:
  /// Whole bundles and whole packs, and whole sectors too if that is near the wanted width.
  [[nodiscard]] Index lanes_for_bundles(Index bytes) const {
    const Index wanted = bytes / size_;
    const Index fine = std::lcm<Index>(plan_.bundle, width_);
    const Index coarse = std::lcm<Index>(plan_.bundle, kSectorBytes / size_);
    const Index unit = 2 * coarse <= 3 * wanted ? coarse : fine;
    const Index units = std::min(
        {std::max<Index>((wanted + (unit / 2)) / unit, 1), ceil_div(problem_.groups, unit)});
    return std::min(units * unit, plan_.block * width_ / fine * fine) / width_;
  }

  /// Makes lines about this wide, and returns their width.
  Index set_line(Index bytes) {
    const Index useful = floor_to_power_of_two((2 * ceil_div(problem_.groups, width_)) - 1);
    set_lanes(plan_.bundle > 1 ? lanes_for_bundles(bytes)
                               : std::min({floor_to_power_of_two(bytes / (width_ * size_)), useful,
                                           Index{plan_.block}}));
    return plan_.columns * size_;
  }

  void set_lanes(Index lanes) {
    plan_.lanes = static_cast<int>(lanes);
    plan_.lanes_divisor = SmallDivisor(lanes);
    plan_.line_step = plan_.block / plan_.lanes;
    plan_.columns = static_cast<int>(lanes * width_);
    const bool shuffles = kWarp % lanes == 0;
    plan_.shuffled = shuffles ? plan_.lanes : kWarp;
    plan_.layers = shuffles ? plan_.block / kWarp : plan_.line_step;
    plan_.tiles = ceil_div(problem_.groups, lanes * width_);
  }

  void lay_out_memory() {
    const Index number = std::max<Index>(size_, sizeof(float));
    const Index lines = plan_.pieces.length;
    const Index bundles = plan_.columns / plan_.bundle;
    int& end = plan_.memory.end = 0;
    const auto take = [&](Index bytes) {
      return std::exchange(end, end + static_cast<int>(round_up<Index>(bytes, kPackBytes)));
    };
    plan_.parameters =
        plan_.pieces.need_merging ? ColumnPlan::Parameters::none : choose_parameters();
    take(plan_.is_resident ? lines * plan_.columns * size_ : 0);
    plan_.memory.states = take(bundles * 4 * number);
    plan_.memory.sums = take(plan_.layers * plan_.columns * 2 * number);
    plan_.memory.exchange_buffer =
        take(plan_.pieces.form_cluster ? 2 * plan_.pieces.count * bundles * 2 * number : 0);
    const Index entries = plan_.parameters == ColumnPlan::Parameters::by_line     ? lines
                          : plan_.parameters == ColumnPlan::Parameters::by_column ? plan_.columns
                                                                                  : 0;
    plan_.memory.parameters = take(entries * 2 * number);
  }

  bool plan_resident() {
    const Index length = problem_.length;
    const Index most_blocks = device_.max_cluster;
    if (length > most_blocks * kMaxParameterLines) return false;
    plan_.is_resident = true;
    for (Index narrowest = kTuning.line_lanes * width_ * size_; narrowest >= 64; narrowest /= 2) {
      const Index bytes =
          length * set_line(std::max(narrowest, kTuning.column_tile_bytes / length));
      const Index blocks = std::max(ceil_div(bytes, kTuning.column_tile_bytes),
                                    ceil_div(length, kMaxParameterLines));
      plan_.pieces = cut(length, std::min(blocks, most_blocks), true);
      // Few such tiles fit in a multiprocessor, so each needs more threads.
      if (bytes > kTuning.large_column_tile_bytes * plan_.pieces.count) {
        plan_.block = static_cast<int>(kTuning.large_column_block);
        set_lanes(plan_.lanes);
      }
      lay_out_memory();
      if (plan_.memory.end <= max_shared_bytes(device_)) return true;
      plan_.block = static_cast<int>(kTuning.column_block);
    }
    plan_.is_resident = false;
    return false;
  }

  // The partials may take a hundredth of the input, or half a megabyte. Narrower lines then make up
  // for fewer slabs.
  void plan_summaries() {
    constexpr auto kPartialBytes = static_cast<Index>(sizeof(Partial));
    const Index length = problem_.length;
    const Index line_bytes_of_group = plan_.bundle * size_;
    const Index wanted_blocks =
        device_.multiprocessors * kTuning.streamed_threads_per_multiprocessor / plan_.block;
    const Index affordable =
        std::max({length * line_bytes_of_group / (100 * kPartialBytes),
                  (Index{512} << 10) * plan_.bundle / (kPartialBytes * problem_.groups), Index{1}});
    const Index line = set_line(std::clamp<Index>(
        problem_.groups * size_ * affordable / wanted_blocks, 64, kTuning.streamed_line_bytes));
    const Index slabs = std::min({std::max<Index>(wanted_blocks / plan_.tiles, 1), affordable,
                                  ceil_div(length * line, kTuning.column_tile_bytes)});
    cut_into_slabs(std::min(ceil_div(length, slabs), kMaxFrameLength / 2 / plan_.bundle));
    plan_.pieces.need_merging = plan_.pieces.count > 1 || length * size_ > kMaxUnsplitBytes;
  }

  void plan_application() {
    const Index length = problem_.length;
    const Index line =
        set_line(std::max(kTuning.streamed_line_bytes, kTuning.column_tile_bytes / length));
    cut_into_slabs(std::min(kTuning.column_tile_bytes / line, kMaxParameterLines));
  }

  /// Lines left over from a thread's whole rounds would wait for memory one at a time.
  void cut_into_slabs(Index wanted) {
    const Index round = Index{plan_.line_step} * kMaxLinesAtOnce;
    const Index even = ceil_div(problem_.length, ceil_div(problem_.length, wanted));
    const Index lines = std::min(round_up(even, round), problem_.length);
    plan_.pieces = {ceil_div(problem_.length, lines), lines};
  }

  [[nodiscard]] ColumnPlan::Parameters choose_parameters() const {
    using enum ColumnPlan::Parameters;
    if (!problem_.has(kWeight) && !problem_.has(kBias) && stores_plainly(problem_)) return none;
    if (parameters_ignore(problem_.reduced(), kMaxRank)) return by_column;
    const bool tiles_stay_inside = problem_.kept()[0].size % plan_.columns == 0;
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
  if (problem.length > max_short_column(size_of(problem.operands[kX].dtype)) ||
      problem.rule.statistic == Statistic::given || problem.bundle > 1 ||
      !stores_plainly(problem) || problem.has(kResidual) ||
      !parameters_ignore(problem.kept(), kMaxRank))
    return ShortGroups::none;
  if (problem.groups_are_interleaved())
    return columns_lie_in_packs(problem) ? ShortGroups::packed_columns : ShortGroups::columns;

  const auto is_dense = [&](int operand) {
    return !problem.has(operand) ||
           ((problem.length == 1 || problem.reduced()[0].stride[operand] == 1) &&
            problem.kept()[0].stride[operand] == problem.length &&
            reinterpret_cast<std::uintptr_t>(problem.operands[operand].data) % kPackBytes == 0);
  };
  const bool suits =
      problem.length <= kMaxShortRow && problem.kept_rank == 1 && is_dense(kX) && is_dense(kY);
  return suits ? ShortGroups::rows : ShortGroups::none;
}

ColumnPlan plan_columns(const Problem& problem, Phase phase, const DeviceProperties& device) {
  return Planner(problem, device).plan(phase);
}

}  // namespace normkit::cuda
