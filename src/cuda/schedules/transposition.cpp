// Finds the copies that must turn their elements.
#include "cuda/schedules.hpp"
#include "cuda/tuning.hpp"

namespace normkit::cuda {
namespace {

void choose_squares(Transposition& turn) {
  const Index bytes = turn.element_bytes(0);
  const auto has_packs = [&](Index width) {
    return width * bytes <= kPackBytes && lies_in_packs(turn, 0, {&turn.reduced()[0], 1}, width) &&
           lies_in_packs(turn, 1, {&turn.reduced()[1], 1}, width);
  };
  turn.width = has_packs(8) ? 8 : has_packs(4) ? 4 : 1;
  // The shape that leaves the fewest threads idle, and of those the squarest.
  Index fewest = std::numeric_limits<Index>::max();
  for (const Index lanes : {16, 8, 32, 4, 64}) {
    const Index blocks = ceil_div(turn.reduced()[0].size, lanes * turn.width) *
                         ceil_div(turn.reduced()[1].size, 256 / lanes * turn.width);
    if (blocks >= fewest - (fewest / 8)) continue;
    fewest = blocks;
    turn.lanes = static_cast<int>(lanes);
  }
}

}  // namespace

std::optional<Transposition> plan_transposition(const ElementwiseProblem& copy) {
  using enum ElementwiseProblem::Role;
  if (copy.has(kB) || copy.factors[0] != 1 || copy.operands[kA].dtype != copy.operands[kOut].dtype)
    return std::nullopt;
  const auto dense_axis = [&](int role) {
    int i = 0;
    while (i < copy.kept_rank &&
           (copy.axes[i].size < kTuning.min_turned_side || copy.axes[i].stride[role] != 1))
      ++i;
    return i;
  };
  const int written = dense_axis(kOut);
  const int read = dense_axis(kA);
  if (std::max(written, read) == copy.kept_rank || written == read ||
      copy.axes[written].stride[kA] == 0)
    return std::nullopt;
  Transposition turn;
  turn.operands = {copy.operands[kOut], copy.operands[kA]};
  const auto axis_of = [&](int i) -> Axis<2> {
    return {copy.axes[i].size, {copy.axes[i].stride[kOut], copy.axes[i].stride[kA]}};
  };
  AxisTable<2> others({}, 0);
  for (int i = 0; i < copy.kept_rank; ++i) {
    if (i != written && i != read) others.axes[others.rank++] = axis_of(i);
  }
  turn.arrange(others);
  turn.axes[turn.kept_rank] = axis_of(written);
  turn.axes[turn.kept_rank + 1] = axis_of(read);
  turn.reduced_rank = 2;
  choose_squares(turn);
  return turn;
}

bool PlanningBackend::prefers_order_of_y(const Problem& problem) const {
  // Rows keep the bits that they have in a fused add.
  const bool is_rows = problem.reduced_rank == 1 && !problem.groups_are_interleaved();
  return !is_rows && problem.has(kY) &&
         problem.groups * problem.length >= kTuning.min_turned_elements &&
         plan_transposition(copy_of(problem, kX, kY));
}

void Scheduler::describe(const ElementwiseProblem& /*problem*/, const CopySchedule& schedule,
                         Kernels& list) {
  if (const auto& turn = schedule.shape)
    return list.push_back(
        {"transposition", turn->width > 1 ? "a square to a thread" : "a square to a block", 1});
  list.push_back({"elementwise", "a pack to a thread", 1});
}

}  // namespace normkit::cuda
