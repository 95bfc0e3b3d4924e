// A row must give the same bits in any batch, so how it is summed follows from its length and type
// alone. No shader depends on the number of groups, so that a new batch size compiles nothing.
#include "webgpu/planner/tiling.hpp"

#include <algorithm>

namespace normkit::webgpu {
namespace {

constexpr Index kRowWorkgroup = 128;
/// Beyond this, a team holds all that its registers can, since a second one may not fit beside it.
constexpr Index kLargeTeam = 512;
constexpr Index kSmallTeam = 64;
constexpr Index kFewSlots = 4;
constexpr Index kSomeSlots = 6;
constexpr Index kManySlots = 8;
constexpr Index kMaxWalkedBytes = Index{256} << 10;
constexpr Index kMaxRounds = 8;
constexpr Index kSomeLines = 16;
constexpr Index kManyLines = 32;
constexpr Index kLanes = 32;
constexpr Index kEnoughPieces = 256;
constexpr Index kEnoughWorkgroups = 1024;
constexpr Index kFewLines = 8;
constexpr Index kLinesPerSlot = 4;

Tiling walking(Tiling tiling, Index rounds) {
  tiling.walks = true;
  tiling.rounds = rounds;
  tiling.piece_length *= rounds;
  return tiling;
}

}  // namespace

Tiling tile_rows(const Shape& shape, Phase phase, const Capabilities& capabilities) {
  const Index per_quad = kQuadBytes / shape.tensor(Role::x).element_bytes;
  const Index quads = ceil_div(shape.length(), per_quad);
  const auto held_by = [&](Index team, Index slots) -> Tiling {
    const Index workgroup = std::max(team, std::min(kRowWorkgroup, capabilities.max_workgroup));
    return {slots, workgroup, team, team * slots * per_quad};
  };
  const auto team_for = [&](Index slots) {
    // Two neighbours fill a 32-byte sector, and four the pair in which memory is read.
    const Index least = quads > 2 * kFewSlots ? 4 : std::min<Index>(quads, 2);
    return std::max(ceil_to_power_of_two(ceil_div(quads, slots)), least);
  };
  if (phase == Phase::whole) {
    Index team = team_for(kSomeSlots);
    // Sums across many invocations cost 16-bit rows most. Ragged ones have no registers to spare.
    const bool gains_by_fewer = per_quad > 4 && shape.length() % per_quad == 0;
    if (team > std::min(gains_by_fewer ? kSmallTeam : kLargeTeam, capabilities.max_workgroup))
      team = team_for(kManySlots);
    if (team <= capabilities.max_workgroup)
      return held_by(team, std::max(round_up<Index>(ceil_div(quads, team), 2), kFewSlots));
    const Tiling round = held_by(capabilities.max_workgroup, kManySlots);
    const Index length = std::min(shape.length(), kMaxWalkedBytes / kQuadBytes * per_quad);
    return walking(round, ceil_div(length, round.piece_length));
  }
  const Tiling round =
      held_by(std::min(team_for(kFewSlots), capabilities.usual_workgroup()), kFewSlots);
  if (phase != Phase::summarize) return round;
  const Index rounds = shape.length() / (round.piece_length * kEnoughPieces);
  return walking(round, std::clamp<Index>(rounds, 1, kMaxRounds));
}

Tiling tile_columns(const Shape& shape, Phase phase, const Capabilities& capabilities) {
  const Index length = shape.length();
  const Index usual = capabilities.usual_workgroup();
  if (length <= kLinesPerSlot && phase != Phase::summarize)
    return {1, usual, 1, kLinesPerSlot, phase == Phase::whole};
  const auto team_for = [&](Index lines) { return ceil_to_power_of_two(ceil_div(length, lines)); };
  if (phase == Phase::whole) {
    const bool holds_few = length <= kFewLines * usual / kLanes || shape.reduced.size() > 1;
    const Index team = team_for(holds_few ? kFewLines : kManyLines);
    const Index workgroup = std::clamp(team * kLanes, usual, capabilities.max_workgroup);
    const Index slots = ceil_div(length, team * kLinesPerSlot);
    if (team * kLanes <= 2 * workgroup)
      return {slots, workgroup, team, team * slots * kLinesPerSlot};
  }
  const Index lanes =
      phase == Phase::whole ? kLanes : std::min(kLanes, ceil_to_power_of_two(shape.groups()));
  const Index team = std::min(team_for(kSomeLines), usual / lanes);
  const Tiling round = {kSomeLines / kLinesPerSlot, usual, team, team * kSomeLines};
  if (phase != Phase::summarize) return round;
  const Index workgroups = ceil_div(shape.groups(), lanes) * ceil_div(length, round.piece_length);
  return walking(round, std::clamp<Index>(workgroups / kEnoughWorkgroups, 1, 2 * kMaxRounds));
}

ParameterForm form_along_rows(const Shape& shape, Role role) {
  const Dimension& run = shape.reduced[0];
  if (run.stride[role] == 0) return ParameterForm::constant;
  const Tensor& own = shape.tensor(role);
  const Index for_quad = kQuadBytes / shape.tensor(Role::x).element_bytes * own.element_bytes;
  const Index run_bytes = run.size * own.element_bytes;
  // The last quads may reach past the end of a run.
  const Index end = shape.extent(role).end - run_bytes + round_up(run_bytes, for_quad);
  if (!shape.lies_in_units(role, run, for_quad < kQuadBytes ? kWordBytes : kQuadBytes) ||
      end > own.location.buffer_bytes)
    return ParameterForm::scattered;
  if (for_quad == kQuadBytes) return ParameterForm::quads;
  return for_quad < kQuadBytes ? ParameterForm::narrow_quads : ParameterForm::wide_quads;
}

ColumnForm form_along_columns(const Shape& shape, Role role) {
  const auto is_constant = [&](const Dimension& line) { return line.stride[role] == 0; };
  if (std::ranges::all_of(shape.reduced, is_constant)) return ColumnForm::along_columns;
  const bool is_paired = shape.is_paired() && shape.tensor(role).element_bytes == 2 &&
                         shape.lies_in_units(role, shape.kept[0], kWordBytes);
  return is_paired ? ColumnForm::in_pairs : ColumnForm::scattered;
}

RowAccess row_access(const Shape& shape, bool may_hold) {
  const Dimension& run = shape.reduced[0];
  const DType dtype = shape.tensor(Role::x).dtype;
  const bool has_whole_quads =
      shape.reduced.size() <= 2 && run.size * shape.tensor(Role::x).element_bytes % kQuadBytes == 0;
  const auto is_aligned = [&](Role role) {
    // A narrower addend or y is taken by words.
    const bool narrows = shape.has(role) && size_of(shape.tensor(role).dtype) < size_of(dtype);
    return has_whole_quads && shape.lies_in_units(role, run, narrows ? kWordBytes : kQuadBytes);
  };
  const auto is_contiguous = [&](Role role) {
    return shape.reduced.size() == 1 && (run.stride[role] == 1 || !shape.has(role));
  };
  RowAccess access = {RowLoad::elements, RowStore::elements, form_along_rows(shape, Role::weight),
                      form_along_rows(shape, Role::bias)};
  const bool holds_parameters =
      may_hold && std::max({access.weight, access.bias, form_along_rows(shape, Role::x_scale),
                            form_along_rows(shape, Role::scale),
                            form_along_rows(shape, Role::shift)}) != ParameterForm::scattered;
  if (holds_parameters &&
      std::ranges::all_of(std::array{Role::x, Role::y, Role::addend, Role::residual}, is_aligned)) {
    access.loads = RowLoad::quads;
    access.stores = RowStore::quads;
  } else if (is_contiguous(Role::x)) {
    access.loads = RowLoad::words;
    if (holds_parameters && is_contiguous(Role::y) && shape.y_dtype() == dtype)
      access.stores = RowStore::words;
  }
  return access;
}

}  // namespace normkit::webgpu
