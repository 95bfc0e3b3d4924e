// Cuts a backward pass of any layout into blocks. A tile is the blocks that hold some whole groups.
// None of this depends on the number of threads, and so neither does the order of any sum.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cpu/gradient_kernels.hpp"

namespace normkit::cpu {

/// What has a stride along each axis. The tensors' count bytes, and the others elements.
enum Track : std::uint8_t {
  kXTrack,
  kDyTrack,
  kDsumTrack,
  kDxTrack,
  kWeightTrack,
  kBiasTrack,
  kDweightTrack,
  kDbiasTrack,
  kEntryTrack,  ///< In a dense table with every axis of any parameter.
  kGroupTrack,  ///< The number of a group in the problem.
  kSlotTrack,   ///< The number of a group in its tile.
  kTracks
};
inline constexpr int kTensorTracks = kWeightTrack;
inline constexpr std::array<Role, kEntryTrack> kRoleOfTrack = {kX,      kDy,   kDsum,    kDx,
                                                               kWeight, kBias, kDweight, kDbias};

struct GridAxis : Axis<kTracks> {
  bool is_kept;
  bool has_parameters;
  Index extent;  ///< Of a block.
  Index blocks;
};

/// The axes that number a block's columns, or its lines. Only the last can have several blocks, so
/// a block at the edge has the first few columns or lines of a full one.
struct Side {
  std::uint32_t axes = 0;
  Index count = 1;
  bool has_groups = false;
  bool has_parameters = false;
};

struct Place {
  std::array<Index, kTracks> offset;
  Index width;
  Index lines;
  Index groups;
};

/// Numbers the tiles, or the blocks of a tile, and shares them among tasks. Those of one `part`
/// have parameters that no other part has, and those of one `band` add to the same copy of the
/// parameters' sums.
struct Sharing {
  Index with_parameters = 1;  ///< How many lie along the axes that have parameters.
  Index others = 1;
  Index parts = 1;
  Index bands = 1;

  [[nodiscard]] Index count() const { return with_parameters * others; }
  [[nodiscard]] Index tasks() const { return parts * bands; }
};

/// What is fetched from memory while a block is worked on.
enum class Wanted : std::uint8_t {
  next_tile,   ///< It fits in a core's cache beside this one. The two passes share the fetching.
  further_on,  ///< In a long stream.
  next_block,
};

class Grid {
 public:
  explicit Grid(const Gradients& problem);

  Side columns;
  Side lines;
  Index slots = 1;    ///< The groups of a tile.
  Index entries = 1;  ///< Of the table of parameters.
  Index tile_bytes = 0;
  /// Either tasks share the tiles, or one tile at a time has its blocks shared.
  bool shares_blocks = false;
  /// Some tensor runs across the lines, and is staged an element at a time.
  bool runs_across = false;
  Wanted wanted = Wanted::next_tile;
  Sharing tiles;
  Sharing blocks;

  [[nodiscard]] std::span<const GridAxis> axes() const { return {axes_.data(), rank_}; }
  [[nodiscard]] const Sharing& shared() const { return shares_blocks ? blocks : tiles; }
  /// A tile that is larger comes from memory for each pass.
  [[nodiscard]] bool tile_stays_in_cache() const { return tile_bytes <= kCachedTileBytes; }

  [[nodiscard]] Place tile(Index with_parameters, Index other) const {
    return moved({{}, columns.count, lines.count, slots}, true, with_parameters, other);
  }
  [[nodiscard]] Place block(const Place& tile, Index with_parameters, Index other) const {
    return blocks.count() == 1 ? tile : moved(tile, false, with_parameters, other);
  }

  /// From a side's first member to its second.
  [[nodiscard]] Index first_step(const Side& side, Track track) const;
  /// Whether a track moves by `step` from each of a side's members to the next.
  [[nodiscard]] bool has_step(const Side& side, Track track, Index step) const;
  /// The offset of each of a side's members.
  void list(const Side& side, Track track, Index* offsets) const;
  /// The group in a tile's slot.
  [[nodiscard]] Index group_in(const Place& tile, Index slot) const;

 private:
  static constexpr Index kL1TileBytes = Index{16} << 10;
  static constexpr Index kL2TileBytes = Index{128} << 10;

  void collect_axes(const Gradients& problem);
  void choose_columns();
  /// Takes what lies together of one group, and returns the next axis.
  std::size_t add_run_to_columns();
  void add_groups_to_columns(std::size_t next);
  void try_longest_axis(const Gradients& problem);
  void choose_lines(const Gradients& problem);
  void number_slots();
  void share();
  [[nodiscard]] Wanted choose_wanted() const;

  void add(Side& side, std::size_t axis, Index extent);
  [[nodiscard]] bool continues_columns(std::size_t axis) const;
  [[nodiscard]] Index size_along(bool is_kept, bool has_parameters, std::size_t from = 0) const;
  [[nodiscard]] Place moved(Place place, bool is_kept, Index with_parameters, Index other) const;

  Index element_bytes_;
  Index compute_bytes_;
  Index group_bytes_;
  Index groups_;
  std::size_t rank_ = 0;
  std::array<GridAxis, kMaxRank + 2> axes_;
};

}  // namespace normkit::cpu
