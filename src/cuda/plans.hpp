// The shape of each kernel's launch, as plain data that the kernel reads too.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace normkit::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kMaxBlock = 1024;
inline constexpr int kMaxCluster = 8;
/// The widest access that a thread can make.
inline constexpr int kPackBytes = 16;
/// The most packs of a row that a thread keeps in registers.
inline constexpr int kRegisterPacks = 4;
inline constexpr int kMaxRegisterTeam = 512;
inline constexpr int kMaxStagedTeam = 256;
inline constexpr int kMaxLrnBlock = 512;
inline constexpr int kMaxColumnBlock = 256;

/// How many columns, or LRN pixels, one thread takes.
constexpr int side_by_side(std::size_t element_size) { return element_size == 8 ? 2 : 4; }

/// A group too large for one block, or one cluster, takes two launches with a merge between them.
enum class Phase : std::uint8_t { whole, summarize, apply };

/// What the phases hand on.
struct Split {
  Phase phase = Phase::whole;
  Partial* partials = nullptr;  ///< For each group, one for each piece.
  void* transforms = nullptr;   ///< For each group, a `Transform` of the compute type.
};

/// Each group is cut into pieces, one for each block.
struct Pieces {
  Index count = 1;
  Index length = 0;
  bool form_cluster = false;
};

struct RowPlan {
  Pieces pieces;
  int team;   ///< Threads for one piece of one row: a power of two, or whole warps.
  int block;  ///< Threads; more than one team only if teams lie within warps.
  int rows_per_block;
  bool is_packed;  ///< Rows are whole packs, and threads sum packs rather than single elements.
  bool in_registers;

  // For rows in shared memory.
  enum class Staging : std::uint8_t {
    span,      ///< All the block's rows lie end to end, and are copied as one.
    rows,      ///< Each row is contiguous.
    elements,  ///< Any layout.
  };
  Staging staging;
  bool has_plain_store;  ///< y lies as x does, and weight and bias are contiguous.
  int pitch;             ///< Elements from one staged row to the next.
};

struct ColumnPlan {
  Pieces pieces;
  int lanes;  ///< Threads across a line; the rest of the block takes other lines.
  int block;
  bool is_packed;    ///< A thread's columns are one aligned access.
  bool is_resident;  ///< The tile stays in shared memory between passes.
};

struct LrnPlan {
  enum class Kernel : std::uint8_t {
    sliding,     ///< A thread walks along the channels of its pixels, with the window in registers.
    neighbours,  ///< Channels are contiguous, and a thread takes one pack of them.
    tiled,       ///< Any layout and window, through shared memory.
    direct,      ///< A window too wide for that.
  };
  Kernel kernel;
  bool is_packed;
  int block;
  int pixels_per_block;
  Index channels_per_block;
  int chunk;  ///< The channels that the tiled kernel writes at a time.
};

/// Windows that reach no further than this stay in registers.
inline constexpr int kMaxRegisterReach = 4;

}  // namespace normkit::cuda
