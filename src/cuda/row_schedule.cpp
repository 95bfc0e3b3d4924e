// A row must give the same bits in any batch and at any address. So its pieces, and the team of a
// ragged row, depend on its length and type alone; a tree of packs is the same for any team.
#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

int team_of_at_least(Index threads) {
  if (threads > kWarp) return static_cast<int>(round_up<Index>(threads, kWarp));
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads)));
}

Pieces cut_row(const Problem& problem, Index size, const DeviceProperties& device) {
  const Index bytes = problem.length * size;
  if (bytes <= kTuning.lone_piece_bytes) return {1, problem.length, false};
  const bool is_given = problem.rule.statistic == Statistic::given;
  const auto into = [&](Index count, bool form_cluster) {
    // Pieces start on multiples of 512 bytes, which whole warps read.
    const Index length = round_up(ceil_div(problem.length, count), 512 / size);
    return Pieces{ceil_div(problem.length, length), length, form_cluster,
                  !form_cluster && !is_given};
  };

  if (!is_given && device.has_hopper_features &&
      bytes <= kTuning.max_cluster * kTuning.max_resident_bytes) {
    return into(
        std::clamp<Index>(ceil_div(bytes, kTuning.cluster_piece_bytes), 2, kTuning.max_cluster),
        true);
  }
  if (!is_given && bytes <= kTuning.max_resident_bytes) return {1, problem.length, false};
  return into(ceil_div(bytes, kTuning.split_piece_bytes), false);
}

/// The largest team that leaves each thread enough to do. Other sizes fill a multiprocessor badly.
void choose_packed_team(RowPlan& plan, Index packs) {
  plan.team = 1;
  for (const int team : {2, 4, 8, 16, 32, 64, 96, 128, 192, 256, kMaxStagedTeam}) {
    const Index least = plan.pieces.form_cluster ? kTuning.min_packs_per_thread_of_cluster
                        : team > 2 * kWarp       ? kTuning.min_packs_per_thread_of_block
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

bool is_contiguous(const Problem& problem, int operand) {
  const auto reduced = problem.reduced();
  return !problem.has(operand) || problem.length == 1 ||
         (reduced[0].stride[operand] == 1 && reduced.linear_extent(operand) == problem.length);
}

bool lies_end_to_end(const Problem& problem, int operand) {
  return problem.kept()[0].stride[operand] == problem.length &&
         problem.kept().linear_extent(operand) == problem.groups;
}

// Whether every row of y starts as far into a pack as that of x does.
bool y_is_in_step_with_x(const Problem& problem, Index size) {
  auto bytes = static_cast<Index>(reinterpret_cast<std::uintptr_t>(problem.operands[kX].data) -
                                  reinterpret_cast<std::uintptr_t>(problem.operands[kY].data));
  for (int i = 0; i < problem.kept_rank; ++i) {
    bytes |= (problem.kept()[i].stride[kX] - problem.kept()[i].stride[kY]) * size;
  }
  return bytes % kPackBytes == 0;
}

void choose_block(RowPlan& plan, Index threads) {
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(threads);
  plan.rows_per_block = plan.block / plan.team;
}

}  // namespace

RowPlan plan_rows(const Problem& problem, const DeviceProperties& device) {
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  const Index width = kPackBytes / size;
  RowPlan plan{};
  plan.pieces = cut_row(problem, size, device);
  plan.is_packed = problem.length % width == 0;
  const Index length = plan.pieces.length;
  const auto is_plain = [&](int operand) {
    return is_contiguous(problem, operand) &&
           (!plan.is_packed || lies_in_packs(problem, operand, problem.reduced()[0], width));
  };
  const bool has_plain_load = is_plain(kX);
  plan.has_plain_store = is_plain(kY) && is_plain(kWeight) && is_plain(kBias) &&
                         (plan.is_packed || (has_plain_load && y_is_in_step_with_x(problem, size)));

  const Index register_team = ceil_div(length, width * kRegisterPacks);
  plan.in_registers = plan.is_packed && has_plain_load && plan.has_plain_store &&
                      plan.pieces.count == 1 &&
                      register_team <= (size == 8 ? kMaxRegisterTeam / 2 : kMaxRegisterTeam) &&
                      (length <= width * kTuning.max_lone_register_packs ||
                       problem.groups * register_team <=
                           device.multiprocessors * kTuning.register_threads_per_multiprocessor);
  if (plan.in_registers) {
    plan.team = team_of_at_least(register_team);
    choose_block(plan, kTuning.register_block);
    return plan;
  }

  if (plan.is_packed) {
    choose_packed_team(plan, length / width);
  } else {
    plan.team = ragged_team(length, size);
  }
  choose_block(plan, plan.is_packed ? kTuning.packed_block : kTuning.ragged_block);
  if (plan.team <= kWarp) {
    // Each team takes several rows in turn, unless that would leave multiprocessors idle.
    const Index fitting = kTuning.tile_bytes_per_thread * plan.team / (length * size);
    const Index shared = problem.groups / (Index{4} * device.multiprocessors * plan.rows_per_block);
    plan.rows_per_block *= static_cast<int>(std::max<Index>(std::min(fitting, shared), 1));
  }
  const bool is_span = plan.pieces.count == 1 && lies_end_to_end(problem, kX) &&
                       (!problem.has(kY) || lies_end_to_end(problem, kY));
  plan.staging = !has_plain_load ? RowPlan::Staging::elements
                 : is_span       ? RowPlan::Staging::span
                                 : RowPlan::Staging::rows;
  const bool has_slack = plan.staging == RowPlan::Staging::rows && !plan.is_packed;
  plan.pitch = static_cast<int>(has_slack ? round_up(length, width) + width : length);
  // A small team's own stores would fill only parts of 32-byte sectors.
  const bool splits_sectors =
      plan.team == 1 || (length * size % 32 != 0 && plan.team < kTuning.min_storing_team);
  plan.unstages = problem.has(kY) && plan.has_plain_store &&
                  (!plan.is_packed || (plan.staging == RowPlan::Staging::span && splits_sectors));
  return plan;
}

}  // namespace normkit::cuda
