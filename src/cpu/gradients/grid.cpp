#include "cpu/gradients/grid.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "cpu/schedules/tiling.hpp"

namespace normkit::cpu {
namespace {

// Sizes of blocks count the compute type, and sizes of tiles x's own.
constexpr Index kBlockBytes = Index{64} << 10;
/// With a group in each column, nine arrays are as wide as the block, and have to stay in L1. Lines
/// below a page lose more than that gains.
constexpr Index kWidthBytesOfGroups = 4096;
/// Columns that are not evenly spaced are listed.
constexpr Index kMaxListedWidth = 2048;
constexpr Index kMaxLines = 512;
/// A multiple of any vector's lanes.
constexpr Index kWholeVectors = 16;
/// A line that is shorter is mostly set-up.
constexpr Index kShortLine = 128;
constexpr Index kTinyPlane = 32;
/// Below either, another axis makes better columns, although it has to be staged.
constexpr Index kMinWidth = 5;
constexpr Index kMinBlock = 128;
constexpr Index kFewRows = 256;
/// Threads meet twice for each such tile.
constexpr Index kMinRowsOfSharedTile = 8;
/// Sums for each column pay once they have this many terms.
constexpr Index kMinSummedLines = 4;

constexpr Index kMaxTasks = 64;
constexpr Index kFewTasks = 16;
constexpr Index kMinLinesOfTask = 32;
constexpr Index kMinTaskBytes = Index{48} << 10;

/// An extent that cuts `size` evenly, and is at most `most`.
Index even_extent(Index size, Index most, Index multiple = 1) {
  if (size <= most) return size;
  if (most < 2 * multiple) multiple = 1;
  return even_part(size, std::max(most / multiple * multiple, Index{1}), multiple);
}

/// Calls `visit(axis)` for those of a side, innermost first: in x's order, but for one that has
/// several blocks, which is last.
template <class Axes, class Visit>
void for_each_axis(Axes axes, const Side& side, const Visit& visit) {
  for (const bool is_cut : {false, true}) {
    for (std::uint32_t left = side.axes; left != 0; left &= left - 1) {
      auto& axis = axes[std::countr_zero(left)];
      if ((axis.blocks > 1) == is_cut) visit(axis);
    }
  }
}

}  // namespace

Grid::Grid(const Gradients& problem)
    : element_bytes_(problem.element_bytes(kX)),
      compute_bytes_(std::max<Index>(element_bytes_, sizeof(float))),
      group_bytes_(problem.length * element_bytes_),
      groups_(problem.groups) {
  collect_axes(problem);
  if (group_bytes_ * groups_ == 0) return;
  choose_columns();
  choose_lines(problem);
  if (columns.count < kMinWidth || columns.count * lines.count < kMinBlock)
    try_longest_axis(problem);
  number_slots();
  share();
  wanted = choose_wanted();
}

void Grid::collect_axes(const Gradients& problem) {
  Index groups = 1;
  for (int i = 0; i < problem.kept_rank + problem.reduced_rank; ++i) {
    const Axis<kGradientRoles>& from = problem.axes[i];
    GridAxis axis = {{from.size, {}}, i < problem.kept_rank, false, 1, from.size};
    for (int track = 0; track < kEntryTrack; ++track) {
      const Role role = kRoleOfTrack[track];
      axis.stride[track] =
          from.stride[role] * (track < kTensorTracks ? problem.element_bytes(role) : 1);
      axis.has_parameters |= track >= kTensorTracks && from.stride[role] != 0;
    }
    if (axis.is_kept) axis.stride[kGroupTrack] = std::exchange(groups, groups * axis.size);
    if (axis.size != 1) axes_[rank_++] = axis;
  }
  // A broadcast axis sorts last, as it never moves through memory.
  std::ranges::sort(axes_.begin(), axes_.begin() + rank_, {}, [](const GridAxis& axis) {
    return static_cast<std::uint64_t>(std::abs(axis.stride[kXTrack])) - 1;
  });
  for (GridAxis& axis : std::span(axes_.data(), rank_)) {
    if (axis.has_parameters) axis.stride[kEntryTrack] = std::exchange(entries, entries * axis.size);
  }
}

void Grid::add(Side& side, std::size_t axis, Index extent) {
  GridAxis& own = axes_[axis];
  own.extent = extent;
  own.blocks = ceil_div(own.size, extent);
  side.axes |= 1U << axis;
  side.count *= extent;
  side.has_groups |= own.is_kept;
  side.has_parameters |= own.has_parameters;
}

bool Grid::continues_columns(std::size_t axis) const {
  return axis < rank_ && axes_[axis - 1].blocks == 1 &&
         axes_[axis].stride[kXTrack] == axes_[axis - 1].stride[kXTrack] * axes_[axis - 1].size;
}

Index Grid::size_along(bool is_kept, bool has_parameters, std::size_t from) const {
  Index size = 1;
  for (const GridAxis& axis : axes().subspan(from))
    size *= axis.is_kept == is_kept && axis.has_parameters == has_parameters ? axis.size : 1;
  return size;
}

void Grid::choose_columns() {
  if (rank_ == 0) return;
  if (axes_[0].is_kept) return add_groups_to_columns(0);
  const std::size_t next = add_run_to_columns();
  // A short run takes in those of its neighbours, if there are lines for each column to sum.
  if (columns.count <= kShortLine && continues_columns(next) && axes_[next].is_kept &&
      size_along(false, false, next) >= kMinSummedLines)
    add_groups_to_columns(next);
}

std::size_t Grid::add_run_to_columns() {
  const GridAxis& first = axes_[0];
  Index most = kBlockBytes / compute_bytes_;
  // Parameters' sums stay with their columns, so a long row is shared by its columns, as are rows
  // too few to share.
  shares_blocks = first.has_parameters && first.size > (groups_ < kFewRows ? most / 4 : most);
  if (shares_blocks) {
    most /= std::min(groups_,
                     std::clamp(kCachedTileBytes / group_bytes_, kMinRowsOfSharedTile, kMaxChain));
  }
  add(columns, 0, even_extent(first.size, most, kWholeVectors));
  // Tiny planes are better spelled out, with a parameter for each column, if samples can be lines.
  const bool has_samples = size_along(true, false) >= 2 * kMinSummedLines;
  std::size_t next = 1;
  for (; continues_columns(next); ++next) {
    const GridAxis& axis = axes_[next];
    const bool suits_parameters = axis.has_parameters == columns.has_parameters ||
                                  (columns.count < kTinyPlane && has_samples);
    if (axis.is_kept || !suits_parameters || columns.count * axis.size > kMaxListedWidth) break;
    add(columns, next, axis.size);
  }
  return next;
}

void Grid::add_groups_to_columns(std::size_t next) {
  // Down to a quarter of the columns are better, if their tile then nearly stays in L2.
  const Index fitting = kL2TileBytes * columns.count / group_bytes_;
  const Index widest = kWidthBytesOfGroups / compute_bytes_;
  const Index most = 4 * fitting >= widest / 4 ? std::clamp(fitting, widest / 4, widest) : widest;
  for (; next == 0 || continues_columns(next); ++next) {
    const GridAxis& axis = axes_[next];
    Index room = std::max<Index>(most / columns.count, 1);
    if (!axis.is_kept) {
      // Short lines are folded several to a line, as long as some lines are left.
      room = std::min(room, axis.size / kMinSummedLines);
      if (axis.has_parameters || columns.count >= kShortLine / 2 || room < 2) return;
    }
    add(columns, next, even_extent(axis.size, room, kWholeVectors));
  }
}

void Grid::try_longest_axis(const Gradients& problem) {
  const auto longest = std::ranges::max_element(axes(), {}, &GridAxis::size);
  const Index to_beat = columns.count < kMinWidth ? kMinWidth : columns.count * lines.count;
  if (rank_ == 0 || longest->size < 4 * to_beat) return;
  columns = lines = {};
  for (GridAxis& axis : std::span(axes_.data(), rank_)) {
    axis.extent = 1;
    axis.blocks = axis.size;
  }
  add(columns, longest - axes().begin(),
      even_extent(longest->size, kWidthBytesOfGroups / compute_bytes_, kWholeVectors));
  choose_lines(problem);
}

void Grid::choose_lines(const Gradients& problem) {
  // A tensor that runs across the lines has few enough cache misses only with many of them.
  runs_across = std::ranges::any_of(std::array{kXTrack, kDyTrack, kDxTrack}, [&](Track track) {
    const Role role = kRoleOfTrack[track];
    return problem.has(role) && !has_step(columns, track, problem.element_bytes(role)) &&
           !has_step(columns, track, 0);
  });
  const Index tile_target = shares_blocks ? kCachedTileBytes
                            : runs_across ? kL2TileBytes
                                          : kL1TileBytes;
  const bool sums_columns = columns.has_groups || columns.has_parameters;
  const Index most = std::clamp<Index>(kBlockBytes / compute_bytes_ / columns.count, 1,
                                       sums_columns ? kMaxChain : kMaxLines);
  Index bytes = group_bytes_;
  for (const bool is_kept : {false, true}) {
    for (std::size_t i = 0; i < rank_; ++i) {
      const GridAxis& axis = axes_[i];
      if (axis.is_kept != is_kept || ((columns.axes >> i) & 1U) != 0 ||
          (is_kept && columns.has_groups) || (axis.has_parameters && columns.has_parameters))
        continue;
      Index room = most / lines.count;
      if (is_kept) room = std::min(room, tile_target / bytes);
      if (room < 2) return;
      add(lines, i, even_extent(axis.size, room, kWholeVectors / 2));
      if (is_kept) bytes *= axis.extent;
      if (axis.blocks > 1) return;
    }
  }
}

void Grid::number_slots() {
  for (GridAxis& axis : std::span(axes_.data(), rank_)) {
    Sharing& sharing = axis.is_kept ? tiles : blocks;
    (axis.has_parameters ? sharing.with_parameters : sharing.others) *= axis.blocks;
  }
  for_each_axis(std::span(axes_), columns.has_groups ? columns : lines, [&](GridAxis& axis) {
    if (axis.is_kept) axis.stride[kSlotTrack] = std::exchange(slots, slots * axis.extent);
  });
  tile_bytes = slots * group_bytes_;
}

void Grid::share() {
  shares_blocks |= tile_bytes > std::max<Index>(tiles.count(), 2) * (kL2TileBytes / 2);
  const Index bytes = groups_ * group_bytes_;
  const Index shared_bytes = shares_blocks ? tile_bytes : bytes;
  Index tasks = std::clamp<Index>(shared_bytes / kMinTaskBytes, 1, kMaxTasks);
  if (shares_blocks && columns.has_groups) {
    // Each task has coefficients and sums for all the columns, which only many lines repay.
    const Index all_lines = shared_bytes / element_bytes_ / columns.count;
    tasks = std::min(tasks,
                     std::max({all_lines * element_bytes_ / 1024,
                               std::min<Index>(all_lines / kMinLinesOfTask, kFewTasks), Index{1}}));
  }
  // Each band has a copy of the table, which must be small beside x unless few threads would work.
  const Index table_bytes = entries * 2 * Index{sizeof(double)};
  const Index copies = std::max({bytes / 32 / table_bytes, (Index{512} << 10) / table_bytes,
                                 std::clamp<Index>(bytes / element_bytes_ / entries / 32, 1, 16)});
  Sharing& sharing = shares_blocks ? blocks : tiles;
  sharing.parts = std::min(sharing.with_parameters, tasks);
  sharing.bands = std::min({sharing.others, tasks / sharing.parts, copies});
}

Wanted Grid::choose_wanted() const {
  constexpr Index kLongStream = Index{8} << 10;
  const Index line_bytes = columns.count * element_bytes_;
  const Index together = line_bytes * (has_step(lines, kXTrack, line_bytes) ? lines.count : 1);
  if (tile_bytes > kL1TileBytes && together >= kLongStream) return Wanted::further_on;
  return !shares_blocks && tile_bytes <= kL2TileBytes ? Wanted::next_tile : Wanted::next_block;
}

Place Grid::moved(Place place, bool is_kept, Index with_parameters, Index other) const {
  for (std::size_t i = 0; i < rank_; ++i) {
    const GridAxis& axis = axes_[i];
    if (axis.is_kept != is_kept || axis.blocks == 1) continue;
    Index& number = axis.has_parameters ? with_parameters : other;
    const Index outer = number < axis.blocks ? 0 : quick_divide(number, axis.blocks);
    const Index first = (number - (outer * axis.blocks)) * axis.extent;
    number = outer;
    for (int track = 0; track < kSlotTrack; ++track)
      place.offset[track] += first * axis.stride[track];
    if (const Index left = axis.size - first; left < axis.extent) {
      Index& count = ((columns.axes >> i) & 1U) != 0 ? place.width : place.lines;
      count = count / axis.extent * left;
      if (is_kept) place.groups = place.groups / axis.extent * left;
    }
  }
  return place;
}

Index Grid::first_step(const Side& side, Track track) const {
  std::optional<Index> step;
  for_each_axis(axes(), side, [&](const GridAxis& axis) {
    if (!step && axis.extent > 1) step = axis.stride[track];
  });
  return step.value_or(1);
}

bool Grid::has_step(const Side& side, Track track, Index step) const {
  bool has = true;
  for_each_axis(axes(), side, [&](const GridAxis& axis) {
    has = has && (axis.extent == 1 || axis.stride[track] == step);
    step *= axis.extent;
  });
  return has;
}

void Grid::list(const Side& side, Track track, Index* offsets) const {
  offsets[0] = 0;
  Index count = 1;
  for_each_axis(axes(), side, [&](const GridAxis& axis) {
    const Index stride = axis.stride[track];
    if (count == 1) {
      for (Index i = 0; i < axis.extent; ++i) offsets[i] = i * stride;
    } else {
      for (Index i = count; i < count * axis.extent; ++i) offsets[i] = offsets[i - count] + stride;
    }
    count *= axis.extent;
  });
}

Index Grid::group_in(const Place& tile, Index slot) const {
  Index group = tile.offset[kGroupTrack];
  for (const GridAxis& axis : axes()) {
    if (axis.is_kept && axis.extent > 1)
      group += slot / axis.stride[kSlotTrack] % axis.extent * axis.stride[kGroupTrack];
  }
  return group;
}

}  // namespace normkit::cpu
