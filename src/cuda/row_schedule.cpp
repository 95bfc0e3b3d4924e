// How a row is summed depends on its length and type alone, so that it gives the same bits in any
// batch and at any address. Its layout only decides how it reaches the threads.
#include <algorithm>
#include <bit>

#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

int team_for(Index units, Index units_per_thread, Index most) {
  const Index threads = std::min(ceil_div(units, units_per_thread), most);
  if (threads > kWarp) return static_cast<int>(round_up<Index>(threads, kWarp));
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads)));
}

Pieces cut_row(const Problem& problem, Index size, const DeviceProperties& device) {
  const Index bytes = problem.length * size;
  const auto into = [&](Index count, bool form_cluster) {
    // Pieces start on multiples of 512 bytes, which whole warps read.
    const Index length = round_up(ceil_div(problem.length, count), 512 / size);
    return Pieces{ceil_div(problem.length, length), length, form_cluster};
  };
  const Index small_pieces = ceil_div(bytes, kTuning.row_piece_bytes);
  if (bytes <= kTuning.lone_piece_bytes) return {1, problem.length, false};
  if (problem.rule.statistic == Statistic::given) return into(small_pieces, false);
  if (device.has_hopper_features && bytes <= kTuning.max_cluster * kTuning.max_resident_bytes) {
    return into(std::min(small_pieces, kTuning.max_cluster), true);
  }
  if (bytes <= kTuning.max_resident_bytes) return {1, problem.length, false};
  return into(small_pieces, false);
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

}  // namespace

RowPlan plan_rows(const Problem& problem, const DeviceProperties& device) {
  const auto size = static_cast<Index>(size_of(problem.operands[kX].dtype));
  const Index width = kPackBytes / size;
  RowPlan plan{};
  plan.pieces = cut_row(problem, size, device);
  plan.is_packed = problem.length % width == 0;
  const Index length = plan.pieces.length;
  const bool fits_registers =
      plan.is_packed && plan.pieces.count == 1 && length / width <= kTuning.max_register_packs;
  if (fits_registers) {
    plan.team = team_for(length / width, kTuning.packs_per_thread, kMaxRegisterTeam);
  } else if (plan.is_packed) {
    plan.team = team_for(length / width, kTuning.staged_packs_per_thread, kMaxStagedTeam);
  } else {
    plan.team = team_for(length, kTuning.ragged_elements_per_thread, kMaxStagedTeam);
  }

  const auto is_plain = [&](int operand) {
    return is_contiguous(problem, operand) &&
           (!plan.is_packed || lies_in_packs(problem, operand, problem.reduced()[0], width));
  };
  const bool has_plain_load = is_plain(kX);
  plan.has_plain_store = is_plain(kY) && is_plain(kWeight) && is_plain(kBias);
  plan.in_registers = fits_registers && has_plain_load && plan.has_plain_store;
  const Index block = plan.in_registers ? kTuning.register_block : kTuning.staged_block;
  plan.block = plan.team > kWarp ? plan.team : static_cast<int>(block);
  plan.rows_per_block = plan.block / plan.team;
  if (plan.in_registers) return plan;

  if (plan.team <= kWarp) {
    // Each team takes several rows in turn, unless that would leave multiprocessors idle.
    const Index fitting = kTuning.staged_tile_bytes / (plan.rows_per_block * length * size);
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
  if (!plan.is_packed) {
    plan.has_plain_store =
        plan.has_plain_store && has_plain_load && y_is_in_step_with_x(problem, size);
  }
  return plan;
}

}  // namespace normkit::cuda
