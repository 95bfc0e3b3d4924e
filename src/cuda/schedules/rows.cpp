// A row must give the same bits in any batch and at any address. So its pieces, and the team of a
// ragged row, depend on its length and type alone; a tree of packs is the same for any team.
#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

/// Whether all of a row's pieces can wait in shared memory, and gain by it.
bool fits_grid(const Problem& problem, Index pieces, const DeviceProperties& device) {
  // A piece's table can be as large as the piece.
  const Index sure_to_fit =
      device.shared_bytes_per_multiprocessor / ((2 * kTuning.split_piece_bytes) + kSharedOverhead);
  // Weight and bias that vary along the row come again for each row, and must stay in L2.
  const auto& along_run = problem.reduced()[0].stride;
  const Index streams = 1 + (along_run[kWeight] != 0 ? 1 : 0) + (along_run[kBias] != 0 ? 1 : 0);
  return device.has_hopper_features && device.has_cooperative_launch && problem.has(kY) &&
         pieces * streams <=
             device.multiprocessors * std::min(sure_to_fit, kTuning.grid_pieces_per_multiprocessor);
}

Pieces cut_row(const Problem& problem, Index size, bool is_packed, const DeviceProperties& device) {
  const Index bytes = problem.length * size;
  const bool is_given = problem.rule.statistic == Statistic::given;
  if (bytes <= (is_given ? kTuning.split_piece_bytes : max_resident_bytes(device)))
    return {1, problem.length, false};
  const auto into = [&](Index count, bool form_cluster) {
    // Pieces start on multiples of 512 bytes, which whole warps read.
    const Index length = round_up(ceil_div(problem.length, count), 512 / size);
    return Pieces{ceil_div(problem.length, length), length, form_cluster,
                  !form_cluster && !is_given};
  };

  if (!is_given && bytes <= device.max_cluster * max_resident_bytes(device)) {
    return into(
        std::clamp<Index>(ceil_div(bytes, kTuning.cluster_piece_bytes), 2, device.max_cluster),
        true);
  }
  Pieces pieces = into(ceil_div(bytes, kTuning.split_piece_bytes), false);
  pieces.share_grid = !is_given && is_packed && fits_grid(problem, pieces.count, device);
  if (pieces.share_grid) pieces.need_merging = false;
  return pieces;
}

/// The largest team that leaves each thread enough to do. Other sizes fill a multiprocessor badly.
void choose_packed_team(RowPlan& plan, Index packs) {
  plan.team = 1;
  for (const int team : {2, 4, 8, 16, 32, 64, 96, 128, 192, 256, kMaxStagedTeam}) {
    const Index least = plan.pieces.run_together() ? kTuning.min_packs_per_thread_of_cluster
                        : team > 2 * kWarp         ? kTuning.min_packs_per_thread_of_block
                                                   : kTuning.min_packs_per_thread;
    if (packs >= team * least) plan.team = team;
  }
  plan.packs_per_thread =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div<Index>(packs, plan.team))));
}

int ragged_team(Index length, Index size) {
  const Index per_thread = kTuning.ragged_bytes_per_thread / size;
  if (length <= per_thread / 2) return 1;
  if (length <= kSmallTeam * per_thread) return kSmallTeam;
  return static_cast<int>(std::min<Index>(round_up<Index>(ceil_div(length, per_thread), kWarp),
                                          kTuning.max_ragged_team));
}

void choose_block(RowPlan& plan, Index threads) {
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(threads);
  plan.rows_per_block = plan.block / plan.team;
}

class Planner {
  using enum RowPlan::Transfer;

 public:
  Planner(const Problem& problem, const DeviceProperties& device)
      : problem_(problem),
        device_(device),
        size_(static_cast<Index>(size_of(problem.operands[kX].dtype))),
        width_(kPackBytes / size_) {}

  RowPlan plan() {
    plan_.is_packed = problem_.length % width_ == 0 && (run() % width_ == 0 || !has_runs());
    plan_.pieces = cut_row(problem_, size_, plan_.is_packed, device_);
    plan_.affine = choose_affine();
    plan_.has_plain_parameters =
        is_plain_parameter(kWeight) && is_plain_parameter(kBias) && stores_packs();
    plan_.fuses_add =
        problem_.has(kResidual) && is_plain(kX) && lies_as_x(kAddend) && lies_as_x(kResidual);
    if (!plan_in_registers()) plan_staged();
    return plan_;
  }

 private:
  [[nodiscard]] Index run() const { return problem_.reduced()[0].size; }

  [[nodiscard]] bool is_linear(int operand) const {
    return problem_.reduced().linear_extent(operand) == problem_.length;
  }

  [[nodiscard]] bool has_runs() const { return !is_linear(kWeight) || !is_linear(kBias); }

  /// Whether an element's place follows from its number and that of its run.
  [[nodiscard]] bool follows_runs(int operand) const {
    return problem_.reduced_rank <= 2 || is_linear(operand);
  }

  /// Contiguous along each run, and aligned if threads take packs.
  [[nodiscard]] bool has_plain_runs(int operand) const {
    if (plan_.is_packed) return lies_in_packs(problem_, operand, problem_.reduced(), width_);
    return !problem_.has(operand) || problem_.length == 1 ||
           problem_.reduced()[0].stride[operand] == 1;
  }

  [[nodiscard]] bool is_plain(int operand) const {
    return is_linear(operand) && has_plain_runs(operand);
  }

  [[nodiscard]] bool is_plain_parameter(int operand) const {
    return follows_runs(operand) &&
           (problem_.reduced()[0].stride[operand] == 0 || has_plain_runs(operand));
  }

  /// A y of another type can't take x's place in shared memory, so threads write it themselves.
  [[nodiscard]] bool stores_packs() const { return !problem_.changes_type() || is_plain(kY); }

  /// Plain, with every row starting as far into a pack as that of x does.
  [[nodiscard]] bool lies_as_x(int operand) const {
    auto bytes =
        static_cast<Index>(reinterpret_cast<std::uintptr_t>(problem_.operands[kX].data) -
                           reinterpret_cast<std::uintptr_t>(problem_.operands[operand].data));
    for (int i = 0; i < problem_.kept_rank; ++i)
      bytes |= (problem_.kept()[i].stride[kX] - problem_.kept()[i].stride[operand]) * size_;
    return is_plain(operand) && bytes % kPackBytes == 0;
  }

  [[nodiscard]] bool lies_end_to_end(int operand) const {
    return !problem_.has(operand) || (problem_.kept()[0].stride[operand] == problem_.length &&
                                      problem_.kept().linear_extent(operand) == problem_.groups);
  }

  [[nodiscard]] Affine choose_affine() const {
    if (problem_.epilogue.has_offset() || problem_.epilogue.has_activation() ||
        problem_.changes_type())
      return Affine::any;
    if (!problem_.has(kWeight) && !problem_.has(kBias)) return Affine::none;
    const auto is_native = [&](int operand) {
      return !problem_.has(operand) ||
             (is_plain(operand) && problem_.operands[operand].dtype == problem_.operands[kX].dtype);
    };
    if (!is_native(kWeight) || !is_native(kBias)) return Affine::any;
    if (problem_.rule.statistic != Statistic::l2_norm) return Affine::native;
    const bool is_float16 = problem_.operands[kX].dtype == DType::float16;
    return is_float16 && problem_.rule.guards_underflow ? Affine::any : Affine::weight;
  }

  bool plan_in_registers() {
    const Index team = ceil_div(problem_.length, width_ * kRegisterPacks);
    plan_.in_registers =
        plan_.is_packed && is_plain(kX) && is_plain(kY) && plan_.has_plain_parameters &&
        !has_runs() && plan_.pieces.count == 1 &&
        team <= (size_ == 8 ? kMaxRegisterTeam / 2 : kMaxRegisterTeam) &&
        (problem_.length <= width_ * kTuning.max_lone_register_packs ||
         problem_.groups * team <=
             device_.multiprocessors * kTuning.register_threads_per_multiprocessor);
    if (!plan_.in_registers) return false;
    plan_.team = team_of_at_least(team);
    choose_block(plan_, kTuning.register_block);
    plan_.prefetches = problem_.groups <= device_.multiprocessors;
    return true;
  }

  [[nodiscard]] RowPlan::Transfer uneven_transfer(int operand) const {
    return plan_.is_packed && follows_runs(operand) && has_plain_runs(operand) ? runs : elements;
  }

  [[nodiscard]] RowPlan::Transfer choose_staging() const {
    if (!is_plain(kX)) return uneven_transfer(kX);
    const bool is_span = plan_.pieces.count == 1 && lies_end_to_end(kX) && lies_end_to_end(kY) &&
                         lies_end_to_end(kAddend) && lies_end_to_end(kResidual);
    return is_span ? span : rows;
  }

  [[nodiscard]] RowPlan::Transfer choose_unstaging() const {
    if (!problem_.has(kY) || problem_.changes_type()) return none;
    if (!is_plain(kY)) return uneven_transfer(kY);
    if (!plan_.is_packed) return is_plain(kX) && lies_as_x(kY) ? plan_.staging : elements;
    // A small team's own stores would fill only parts of 32-byte sectors.
    const bool splits_sectors = plan_.team == 1 || (problem_.length * size_ % 32 != 0 &&
                                                    plan_.team < kTuning.min_storing_team);
    return plan_.staging == span && splits_sectors ? span : none;
  }

  void plan_staged() {
    const Index length = plan_.pieces.length;
    if (plan_.is_packed) {
      choose_packed_team(plan_, length / width_);
    } else {
      plan_.team = ragged_team(length, size_);
    }
    plan_.staging = choose_staging();
    plan_.unstaging = choose_unstaging();
    const bool has_slack = plan_.staging == rows && !plan_.is_packed;
    plan_.pitch = static_cast<int>(has_slack ? round_up(length, width_) + width_ : length);

    constexpr Index kLongestPiece = kTuning.max_resident_bytes / 2;
    static_assert(2 * kLongestPiece * kLongestPiece < Index{1} << 32);
    plan_.run = static_cast<int>(std::min(run(), length));
    plan_.run_divisor = SmallDivisor(plan_.run);

    choose_block(plan_, plan_.is_packed ? kTuning.packed_block : kTuning.ragged_block);
    if (plan_.team <= kWarp) plan_.rows_per_block *= rows_per_team();
    plan_.tile_bytes = static_cast<int>(
        round_up<Index>(size_ * plan_.rows_per_block * plan_.pitch, kPackBytes) + kPackBytes);
    plan_table();
    if (plan_.pieces.count == 1 || plan_.pieces.form_cluster)
      plan_.lookahead = plan_lookahead(problem_, plan_.geometry(problem_.groups), device_);
  }

  /// Each team takes several rows in turn, unless that would leave multiprocessors idle.
  [[nodiscard]] int rows_per_team() const {
    const Index fitting = kTuning.tile_bytes_per_thread * plan_.team / (plan_.pitch * size_);
    const Index shared =
        problem_.groups / (Index{4} * device_.multiprocessors * plan_.rows_per_block);
    return static_cast<int>(std::max<Index>(std::min(fitting, shared), 1));
  }

  void plan_table() {
    const auto& along_run = problem_.reduced()[0].stride;
    if (plan_.affine != Affine::any || problem_.rule.guards_underflow || along_run[kWeight] != 0 ||
        along_run[kBias] != 0 || !stores_packs())
      return;
    // A piece may start within a run.
    const Index runs =
        has_runs() ? ceil_div(plan_.pieces.length, run()) + (plan_.pieces.count > 1 ? 1 : 0) : 1;
    const Index bytes = runs * plan_.rows_per_block * 2 * std::max<Index>(size_, sizeof(float));
    if (plan_.tile_bytes + bytes > max_shared_bytes(device_)) return;
    plan_.tabled_runs = static_cast<int>(runs);
    plan_.table_bytes = static_cast<int>(bytes);
  }

  const Problem& problem_;
  const DeviceProperties& device_;
  Index size_;
  Index width_;
  RowPlan plan_{};
};

}  // namespace

RowPlan plan_rows(const Problem& problem, const DeviceProperties& device) {
  return Planner(problem, device).plan();
}

}  // namespace normkit::cuda
