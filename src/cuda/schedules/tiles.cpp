// Chooses a tile's shape and its pieces: of all that a layout allows, those that a simple model of
// the device finds quickest.
#include <utility>

#include "core/coefficients.hpp"
#include "core/fail.hpp"
#include "cuda/schedules.hpp"
#include "cuda/schedules/cells.hpp"

namespace normkit::cuda {
namespace {

constexpr Index kBlocksPerMultiprocessor = 2;
/// A band's sums for the parameters are chains of this many terms at most.
constexpr Index kMaxTilesPerBand = 128;

// In microseconds, and bytes in one. They are fitted to the times of every plan of about a hundred
// layers on an H200.
constexpr float kTileLatency = 2.2F;
constexpr float kCellLatency = 0.0046F;
constexpr float kExchangeLatency = 4.2F;
constexpr float kClusterLatency = 2;
constexpr float kEntryLatency = 0.0002F;  ///< For each pair of sums that a block reads.
constexpr float kCooperativeLatency = 0.84F;
constexpr float kBlockRate = 14000;
constexpr float kRefetching = 0.61F;  ///< The work of a second read, beside a first one's.
constexpr float kShareOfPeak = 0.92F;
constexpr float kShareOfL2 = 0.29F;  ///< That a second pass finds its input in.
constexpr float kIdleBytes = 32;     ///< What each stretch of memory costs beyond its own.
/// Of the shorter of a call's latencies and its memory traffic, the share that the other doesn't
/// hide.
constexpr float kUnhidden = 0.38F;
/// What L2 is asked for of a block's next tile.
constexpr Index kBytesAhead = 32768;

int least_stages(const DeviceProperties& device) {
  return device.has_asynchronous_copies ? kBatchesInFlight + 1 : 1;
}

void set_pieces(TilePlan& plan, Index pieces, int batch) {
  const Index members = plan.members.divisor;
  plan.piece_lines = round_up(ceil_div(plan.lines, pieces), members);
  plan.pieces.divisor = static_cast<int>(ceil_div(plan.lines, plan.piece_lines));
  plan.batches = static_cast<int>(ceil_div<Index>(plan.piece_lines / members, batch));
}

struct Request {
  std::span<const TileView> views;
  Index groups;
  Index length;
  DType dtype;
  bool is_backward;
  bool sums;      ///< So a tile's pieces must exchange.
  bool measures;  ///< x's statistics, before a backward pass's own sums.
  int outputs;
  /// A row must give the same bits in any batch, so its tile and pieces follow from its length
  /// alone.
  bool is_lone_row;
};

class Planner {
 public:
  Planner(const Request& request, const DeviceProperties& device)
      : request_(request),
        device_(device),
        size_(static_cast<Index>(size_of(request.dtype))),
        number_(number_bytes(request.dtype)),
        blocks_(kBlocksPerMultiprocessor * device.multiprocessors) {}

  TilePlan plan() {
    for (const TileView& view : request_.views) {
      if (view.parameters == TilePlan::Parameters::by_element && best_cost_ < kNever) break;
      const Index columns = view.run * view.group_cells;
      const Index fewest = view.is_uniform ? 1 : std::lcm<Index>(columns, view.width) / columns;
      for (Index groups = fewest;
           consider(view, groups) && groups < request_.groups && !request_.is_lone_row;) {
        // Whole lines are worth a try, whatever their width.
        const Index whole = view.is_uniform ? 0 : view.contiguous_bytes / (columns * size_);
        if (whole > groups && whole < 2 * groups && whole % fewest == 0 &&
            view.parameters != TilePlan::Parameters::by_line)
          consider(view, whole);
        groups *= 2;
      }
    }
    TilePlan& plan = best_;
    plan.tabled_groups = request_.groups;
    plan.pieces = Divider(plan.pieces.divisor);
    plan.exchanges = plan.pieces.divisor > 1 && request_.sums;
    plan.in_cluster = plan.exchanges && fits_cluster(plan);
    if (plan.parameters == TilePlan::Parameters::by_line)
      plan.bands = static_cast<int>(
          std::min(plan.tiles, blocks_ * ceil_div(plan.tiles, blocks_ * kMaxTilesPerBand)));
    plan.tiles_ahead = static_cast<int>(
        plan.exchanges ? plan.bands : std::max<Index>(blocks_ / plan.pieces.divisor, 1));
    const Index line_bytes = plan.inputs * kTileBlock * plan.width * size_;
    if (plan.tiles > plan.tiles_ahead && plan.width > 1)
      plan.lines_ahead = static_cast<int>(kBytesAhead / line_bytes);
    plan.share = number_ == 8 ? 1
                              : 1 / static_cast<float>(ceil_to_power_of_two(
                                        ceil_div(request_.length, kMaxFrameLength)));
    return plan;
  }

 private:
  [[nodiscard]] bool fits_cluster(const TilePlan& plan) const {
    // Clusters of more than two leave some multiprocessors unused, and so can't fill the device.
    const Index pieces = plan.pieces.divisor;
    return pieces <= device_.max_cluster && (pieces <= 2 || 4 * pieces * plan.bands <= 3 * blocks_);
  }

  /// Returns false if tiles of so many groups are too wide for a block.
  bool consider(const TileView& view, Index groups) {
    const Index cells = groups * view.group_cells;
    const Index slots = view.is_uniform ? cells : cells * view.run / view.width;
    const bool by_line = view.parameters == TilePlan::Parameters::by_line;
    if (slots > (by_line ? kWarp : kTileBlock) || (cells > 1024 && best_cost_ < kNever))
      return false;
    Index members = std::min(kTileBlock / slots, by_line ? kTileBlock : view.lines);
    if (view.is_uniform && members > 2 && members < view.lines) members -= members % 2;

    TilePlan plan = {};
    plan.parameters = view.parameters;
    plan.width = view.width;
    plan.is_uniform = view.is_uniform;
    plan.groups = static_cast<int>(groups);
    plan.tiles = ceil_div(request_.groups, groups);
    plan.lines = view.lines;
    plan.inputs = view.inputs;
    plan.group_cells.divisor = static_cast<int>(view.group_cells);
    plan.members.divisor = static_cast<int>(members);
    const Index slot_entries = (view.is_uniform ? 1 : view.width) * members;
    const int batch = lines_of_batch(view.width * size_);
    const Index stage_bytes = batch * view.inputs * kTileBlock * view.width * size_;
    plan.stage_bytes = static_cast<int>(stage_bytes);
    const Index fixed = lay_out(plan.memory, 0, slots * (slot_entries + 1), cells, groups,
                                by_line ? view.lines : 0);
    // A small device gives up its second block for a ring that is deep enough.
    const Index room =
        (device_.shared_bytes_per_multiprocessor * device_.multiprocessors / blocks_) - 2048 -
        fixed;
    const bool is_alone = room < least_stages(device_) * stage_bytes;
    const Index stages = is_alone ? least_stages(device_) : room / stage_bytes;
    const Index blocks = is_alone ? device_.multiprocessors : blocks_;
    if (fixed + (stages * stage_bytes) > shared_limit(device_)) return false;

    const Index stretch =
        std::min(view.contiguous_bytes,
                 view.is_uniform ? 2 * members * view.width * size_ : slots * view.width * size_);
    const float rate = efficiency(stretch == view.contiguous_bytes && !view.is_uniform
                                      ? std::max<Index>(stretch, 512) / 32 * 32
                                      : stretch);
    const auto try_pieces = [&](Index pieces) {
      set_pieces(plan, std::clamp<Index>(pieces, 1, request_.sums ? blocks : Index{1} << 30),
                 batch);
      const bool exchanges = plan.pieces.divisor > 1 && request_.sums;
      plan.bands = static_cast<int>(
          exchanges ? ceil_div(plan.tiles, ceil_div(plan.tiles, blocks / plan.pieces.divisor))
                    : std::min(plan.tiles, kMaxDividend / plan.pieces.divisor));
      plan.stages = static_cast<int>(std::min<Index>(stages, plan.batches));
      const float cost = cost_of(plan, cells * view.run * (view.is_uniform ? view.width : 1),
                                 blocks, rate, slots * members);
      if (cost >= best_cost_) return;
      best_cost_ = cost;
      best_ = plan;
      lay_out(best_.memory, plan.stages * stage_bytes, slots * (slot_entries + 1), cells, groups,
              by_line ? view.lines : 0);
      complete(view, slots, slot_entries);
    };
    const Index resident = ceil_div(view.lines, stages * batch * members);
    const bool may_cut = !by_line && (device_.has_cooperative_launch || !request_.sums);
    if (request_.is_lone_row || !request_.sums) try_pieces(may_cut ? resident : 1);
    if (request_.is_lone_row) return true;
    if (request_.sums) try_pieces(1);
    if (!may_cut || view.lines < 4 * members) return true;
    // As many pieces as fill the device, in as few waves as leave them resident, and in one wave.
    const auto filling = [&](Index pieces) {
      return std::min(blocks / ceil_div(plan.tiles, ceil_div(plan.tiles, blocks / pieces)),
                      view.lines / (2 * members));
    };
    if (resident <= blocks) try_pieces(std::max(filling(resident), resident));
    // With nothing to exchange, many waves even out the multiprocessors' speeds.
    const bool takes_waves = !request_.sums && plan.tiles * resident >= 16 * blocks;
    if (resident > 1 && plan.tiles < blocks) try_pieces(takes_waves ? resident / 4 : filling(1));
    return true;
  }

  /// Returns where it ends.
  Index lay_out(TilePlan::Memory& memory, Index ring, Index scratch, Index cells, Index groups,
                Index lines) const {
    int& end = memory.end = static_cast<int>(ring);
    const auto take = [&](Index bytes) {
      return std::exchange(end, end + static_cast<int>(round_up<Index>(bytes, kPackBytes)));
    };
    memory.scratch = take(scratch * 2 * number_);
    const auto with_gaps = [](Index count) { return count + (count / 8); };
    memory.totals = take(cells * 2 * number_);
    memory.frames = take(with_gaps(groups) * 4 * number_);
    memory.findings = take(with_gaps(groups) * 2 * number_);
    memory.parameters = take(with_gaps(lines != 0 ? lines : cells) * 2 * number_);
    memory.line_sums = take(lines * 2 * number_);
    return end;
  }

  /// The share of memory's rate that stretches of this many bytes reach.
  static float efficiency(Index bytes) {
    const auto size = static_cast<float>(bytes);
    return kShareOfPeak * size /
           (size + (kIdleBytes * (bytes % 32 != 0 || bytes < 64 ? 3.0F : 1.0F)));
  }

  [[nodiscard]] float cost_of(const TilePlan& plan, Index columns, Index blocks, float efficiency,
                              Index threads) const {
    const auto real = [](Index number) { return static_cast<float>(number); };
    const Index pieces = plan.pieces.divisor;
    const bool exchanges = pieces > 1 && request_.sums;
    const float waves = real(exchanges ? ceil_div<Index>(plan.tiles, plan.bands)
                                       : ceil_div(plan.tiles * pieces, blocks));
    const float bytes = real(request_.groups * request_.length * size_);
    const float streamed = request_.sums ? 1 - (real(plan.stages) / real(plan.batches)) : 0;
    const float read_again =
        streamed * (request_.is_backward ? real(plan.inputs) + (request_.measures ? 1 : 0) : 1);
    const float moves = real(plan.inputs + request_.outputs);
    const float missed =
        std::max(read_again * bytes - (waves * kShareOfL2 * real(device_.l2_bytes)), 0.0F);
    const float traffic =
        ((moves * bytes) + missed) / (real(device_.bytes_per_microsecond) * efficiency);

    const Index entries = pieces * plan.cells();
    const float barrier = fits_cluster(plan) ? kClusterLatency : kExchangeLatency;
    const float exchange = !exchanges ? 0
                           : entries > kMaxExchangedAtOnce
                               ? 2 * barrier
                               : barrier + (kEntryLatency * real(entries));
    const float rate = kBlockRate * real(threads) / kTileBlock;
    const float work =
        (moves + (kRefetching * read_again)) * real(plan.piece_lines * columns * size_) / rate;
    const float latency = waves * (kTileLatency + (exchange * (request_.measures ? 2 : 1)) +
                                   (kCellLatency * real(plan.cells())) + work);
    return std::max(latency, traffic) + (kUnhidden * std::min(latency, traffic)) +
           (exchanges && !fits_cluster(plan) ? kCooperativeLatency : 0);
  }

  void complete(const TileView& view, Index slots, Index slot_entries) {
    best_.slots = TileDivider(slots);
    best_.members = TileDivider(best_.members.divisor);
    best_.run = TileDivider(view.run);
    best_.group_cells = TileDivider(view.group_cells);
    best_.slot_entries = TileDivider(slot_entries);
    best_.inner_lines = Divider(view.inner_lines);
    best_.cell_axis = view.cell_axis;
    best_.cell_step = static_cast<int>(view.cell_step);
    best_.is_packed = std::all_of(view.streams.begin(), view.streams.begin() + view.inputs,
                                  [](const TileStream& own) { return own.is_packed; });
    best_.streams_shift = view.streams_shift;
    best_.has_wide_dy = view.has_wide_dy;
    best_.streams_weight = view.streams_weight;
    best_.streams = view.streams;
  }

  static constexpr float kNever = std::numeric_limits<float>::infinity();

  const Request& request_;
  const DeviceProperties& device_;
  Index size_;
  Index number_;
  Index blocks_;
  TilePlan best_{};
  float best_cost_ = kNever;
};

template <class Norm>
bool has_plain_shift(const Norm& problem) {
  const Epilogue& form = problem.neighbours.form(kYShift);
  return !form.has_offset() && !form.has_activation();
}

/// Where cells are short, their sums would take much memory. If the samples all have the same
/// parameters, each band then takes tiles a whole number of samples apart, and adds up their sums.
void fold_samples(const Gradients& problem, const DeviceProperties& device, TilePlan& plan) {
  const Axis<kGradientRoles>& samples = problem.kept()[problem.kept_rank - 1];
  const auto ignores_samples = [&](int role) {
    return samples.stride[role] == 0 ||
           (plan.streams_shift && (role == kYShift || role == kDyShift));
  };
  if (plan.parameters != TilePlan::Parameters::by_cell || plan.pieces.divisor > 1 ||
      plan.streams_weight || problem.length / plan.group_cells.divisor >= 256 ||
      !std::ranges::all_of(
          std::array{kWeight, kBias, kYScale, kYShift, kDweight, kDbias, kDyScale, kDyShift},
          ignores_samples))
    return;
  const Index period = std::lcm<Index>(problem.groups / samples.size, plan.groups) / plan.groups;
  const Index blocks = kBlocksPerMultiprocessor * device.multiprocessors;
  const Index bands =
      std::max<Index>(blocks * ceil_div(plan.tiles, blocks * kMaxTilesPerBand) / period, 1) *
      period;
  if (2 * bands > plan.tiles) return;
  plan.tiles_ahead = plan.bands = static_cast<int>(bands);
  plan.tabled_groups = bands * plan.groups;
}

}  // namespace

TilePlan plan_tiles(const Fused& problem, const DeviceProperties& device) {
  const TileViews views(problem, kY, has_plain_shift(problem), false);
  const bool sums = problem.rule.statistic != Statistic::given;
  const bool is_row = sums && problem.reduced_rank == 1 && problem.reduced()[0].stride[kX] == 1 &&
                      problem.length > max_unit_row(problem.dtype());
  TilePlan plan = Planner({views.all(), problem.groups, problem.length, problem.dtype(), false,
                           sums, false, 1, is_row},
                          device)
                      .plan();
  plan.digits = KeptDigits(problem);
  plan.is_plain = problem.rule.statistic == Statistic::moments && is_inline(problem.epilogue) &&
                  !problem.has(kYScale) && !problem.has(kYShift) && problem.has(kY) &&
                  problem.operands[kY].dtype == problem.dtype();
  return plan;
}

TilePlan plan_tiles(const Gradients& problem, int dy_role, const DeviceProperties& device) {
  const TileViews views(problem, dy_role, has_plain_shift(problem),
                        problem.epilogue.has_activation());
  const bool writes_dshift = views.all()[0].streams_shift && problem.has(kDyShift);
  const bool sums = problem.rule.statistic != Statistic::given ||
                    problem.has_parameter_gradients() || problem.has(kGSum) ||
                    problem.has(kGxSum) || problem.has(kDyScale) ||
                    (problem.has(kDyShift) && !writes_dshift);
  const bool measures = !problem.has(kRstd) && !problem.has(kVariance);
  TilePlan plan = Planner({views.all(), problem.groups, problem.length, problem.dtype(), true, sums,
                           measures, writes_dshift ? 2 : 1, false},
                          device)
                      .plan();
  plan.digits = KeptDigits(problem);
  plan.is_plain = plan.parameters == TilePlan::Parameters::by_cell && is_inline(problem.epilogue) &&
                  plan.inputs == 2 && !writes_dshift && problem.has(kDx) &&
                  (problem.rule.statistic == Statistic::moments ||
                   problem.rule.statistic == Statistic::l2_norm);
  fold_samples(problem, device, plan);
  return plan;
}

bool suits_tiles(const Problem& problem) {
  return TileViews(problem, kY, false, false).all()[0].width > 1;
}

void halve_blocks(TilePlan& plan, DType dtype, const DeviceProperties& device) {
  if (plan.bands > 1) {
    plan.tiles_ahead = plan.bands /= 2;
    return;
  }
  const int batch = lines_of_batch(plan.width * static_cast<Index>(size_of(dtype)));
  set_pieces(plan, plan.pieces.divisor / 2, batch);
  plan.pieces = Divider(plan.pieces.divisor);
  plan.exchanges = plan.pieces.divisor > 1;
  // Lines that were resident may now stream.
  const int growth = std::max(least_stages(device) - plan.stages, 0) * plan.stage_bytes;
  plan.stages = std::max(plan.stages, least_stages(device));
  for (int* const offset :
       {&plan.memory.scratch, &plan.memory.totals, &plan.memory.frames, &plan.memory.findings,
        &plan.memory.parameters, &plan.memory.line_sums, &plan.memory.end})
    *offset += growth;
}

Index tile_exchange_bytes(const TilePlan& plan, DType dtype) {
  return plan.exchanges ? arrival_bytes(plan) + (Index{plan.bands} * plan.exchange_entries() * 2 *
                                                 number_bytes(dtype))
                        : 0;
}

Explanation::Kernel describe_tiles(const char* name, const TilePlan& plan, int passes_if_streamed) {
  return {name,
          join(describe_grid({Index{plan.bands} * plan.pieces.divisor, kTileBlock}), ", ",
               plan.tiles, " tiles of ", plan.groups, " groups in ", plan.pieces.divisor,
               " pieces, ", plan.slots.divisor, plan.is_uniform ? " cells" : " packs", " across, ",
               plan.stages, " of ", plan.batches, " batches resident"),
          plan.batches <= plan.stages ? 1 : passes_if_streamed, plan.width == 1};
}

}  // namespace normkit::cuda
