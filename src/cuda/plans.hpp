// The shape of each kernel's launch, as plain data that the kernel reads too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"

namespace normkit::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kMaxBlock = 1024;
inline constexpr int kMaxCluster = 8;
/// The widest access that a thread can make.
inline constexpr int kPackBytes = 16;
inline constexpr int kLineBytes = 128;  ///< Of L2.
/// The most shared memory that a block takes beyond what it asks for.
inline constexpr int kSharedOverhead = 1536;
/// The packs of a row that a thread keeps in registers, or at most sums from shared memory.
inline constexpr int kRegisterPacks = 2;
inline constexpr int kMaxPacksPerThread = 32;
/// A ragged row has one thread, this many, or whole warps.
inline constexpr int kSmallTeam = 8;
/// Groups up to this long can stay in one thread's registers.
constexpr int max_short_column(std::size_t element_bytes) { return element_bytes == 2 ? 32 : 16; }
inline constexpr int kMaxShortRow = 3;
inline constexpr int kMaxRegisterTeam = 768;
inline constexpr int kMaxStagedTeam = 384;
inline constexpr int kMaxSlidingBlock = 256;
inline constexpr int kMaxLrnBlock = 512;
inline constexpr int kMaxColumnBlock = 256;
/// The most lines of its columns that a thread loads together.
inline constexpr int kMaxLinesAtOnce = 8;

/// How many columns, or LRN pixels, one thread takes.
constexpr int side_by_side(std::size_t element_size) { return element_size == 8 ? 2 : 4; }

/// As one context sees it, which may have only a part of the device.
struct DeviceProperties {
  int multiprocessors;
  Index shared_bytes_per_multiprocessor;
  /// Both the device and the code built for it have programmatic dependent launch and bulk
  /// prefetch.
  bool has_hopper_features;
  Index max_cluster;  ///< 1 without clusters.
  bool has_cooperative_launch;
  bool has_memory_pools;
  Index l2_bytes;
  Index bytes_per_microsecond;  ///< The memory's peak.
  /// Turing's copies to shared memory pass through registers, and are over at once.
  bool has_asynchronous_copies = true;
};

/// The most shared memory that a kernel can ask for, beside its own variables.
constexpr Index shared_limit(const DeviceProperties& device) {
  return device.shared_bytes_per_multiprocessor - 8192;
}

/// Divides by multiplying, which is exact while the dividend times the divisor is below 2³².
class SmallDivisor {
 public:
  SmallDivisor() = default;
  explicit SmallDivisor(Index divisor) : multiplier_(ceil_div(Index{1} << 32, divisor)) {}

  [[nodiscard]] NORMKIT_HD int divide(int dividend) const {
    return static_cast<int>((static_cast<std::uint32_t>(dividend) * multiplier_) >> 32);
  }

 private:
  std::uint64_t multiplier_ = 0;
};

struct Geometry {
  Index blocks;
  int threads;
  Index shared_bytes = 0;
  Index cluster = 1;
  bool is_cooperative = false;  ///< All blocks must be resident at once.
  int layers = 1;               ///< The block's second dimension.
};

/// What is known about weight and bias when a loop over a row is compiled. All forms give the same
/// bits.
enum class Affine : std::uint8_t {
  none,
  native,  ///< Each is absent, or is contiguous and has x's type.
  weight,  ///< RMSNorm with such a weight. Having no bias pays for `Rule::guards_underflow`.
  any,     ///< Also the only kernel with an offset, an activation, or a y of another type.
  by_run,  ///< A loop within that kernel: both are constant along each run.
};

/// A group too large for a cluster, or the grid, takes two launches with a merge between them.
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
  bool need_merging = false;  ///< They are summarized in one launch, and applied in another.
  bool share_grid = false;    ///< All are resident at once, and exchange sums through L2.

  [[nodiscard]] NORMKIT_HD bool run_together() const { return form_cluster || share_grid; }
};

/// Each block asks L2 for some of x that a later block will need, so that memory is kept busy while
/// the resident blocks compute.
struct Lookahead {
  const std::byte* first = nullptr;  ///< What block 0 asks for.
  Index bytes = 0;                   ///< From there to the end of x.
  Index bytes_per_block = 0;
  bool is_early = false;  ///< A block asks at its start, and otherwise once it has its own x.
};

/// All that the kernel reads for an ordinary row, so that it waits for few lines of constants.
struct QuickRowPlan {
  struct Rows {
    void* first;
    int stride;
  };
  Rows x;  ///< Or the addend.
  Rows y;
  Rows residual;
  Rows sum;
  const void* weight;
  const void* bias;
  int rows;
  int length;
  int packs_per_thread;
  int team;
  int rows_per_block;
  int prefetched_rows;  ///< L2 is asked for these while the kernel before still runs.
  float inverse_length;
  bool has_offset;
  Rule rule;

  [[nodiscard]] Geometry geometry() const {
    return {.blocks = ceil_div<Index>(rows, rows_per_block),
            .threads = team * rows_per_block,
            .layers = rows_per_block};
  }
};

inline constexpr int kMaxQuickTeam = 8 * kWarp;

struct RowPlan {
  Pieces pieces;
  int team;   ///< Threads for one piece of one row: a power of two, or whole warps.
  int block;  ///< Threads; more than one team only if teams lie within warps.
  int rows_per_block;
  bool is_packed;  ///< Rows are whole packs, and threads sum packs rather than single elements.
  bool in_registers;
  bool prefetches;  ///< The rows are few, so L2 fetches them while the kernel before still runs.

  Affine affine;
  bool fuses_add;  ///< The problem has a residual, and the kernel can add it.

  // For rows in shared memory. A run is the innermost reduced axis.
  enum class Transfer : std::uint8_t {
    none,      ///< Threads write y themselves.
    span,      ///< All the block's rows lie end to end, and are copied as one.
    rows,      ///< Each row is contiguous.
    runs,      ///< Each run is whole packs.
    elements,  ///< Any layout.
  };
  Transfer staging;
  Transfer unstaging;  ///< Of results that have replaced their x in shared memory.
  /// Along each run, weight and bias are contiguous or constant, and results can leave in packs.
  bool has_plain_parameters;
  int packs_per_thread;  ///< That it sums: a power of two.
  int pitch;             ///< Elements from one staged row to the next.
  int run;               ///< The length of a run, or of a piece if that is less.
  SmallDivisor run_divisor;
  int tabled_runs;  ///< Of a piece, if a table after the tile has each one's weight and bias.
  int tile_bytes;
  int table_bytes;
  Lookahead lookahead;

  [[nodiscard]] Geometry geometry(Index rows) const {
    return {.blocks = ceil_div<Index>(rows, rows_per_block) * pieces.count,
            .threads = block,
            .shared_bytes = tile_bytes + table_bytes,
            .cluster = pieces.form_cluster ? pieces.count : 1};
  }
};

/// How groups lie that are short enough for a thread to keep several.
enum class ShortGroups : std::uint8_t { none, rows, columns, packed_columns };

struct ColumnPlan {
  /// What weight and bias vary with, within a tile.
  enum class Parameters : std::uint8_t { none, by_line, by_column, any };

  /// Byte offsets in a block's shared memory. A resident tile comes first.
  struct Memory {
    int states;  ///< For each bundle, its `Summary` and later its `Transform`.
    int sums;
    int exchange_buffer;
    int parameters;
    int end;
  };

  Pieces pieces;
  Index tiles;
  int block;
  int lanes;      ///< Threads across a line; the rest of the block takes other lines.
  int line_step;  ///< How many lines that is.
  int columns;    ///< Of a tile.
  int bundle;     ///< The problem's, or 1 if the kernel sums nothing.
  int shuffled;   ///< Lanes this far apart, and further, add their sums within a warp.
  int layers;     ///< How many sums of each column then remain.
  SmallDivisor lanes_divisor;
  SmallDivisor bundle_divisor;
  Memory memory;
  Parameters parameters;
  bool is_packed;     ///< A thread's columns are one aligned access.
  bool stages_pairs;  ///< Two threads' columns are one aligned pack of x.
  bool is_resident;   ///< The tile stays in shared memory between passes.
  Lookahead lookahead;

  [[nodiscard]] Geometry geometry() const {
    return {.blocks = tiles * pieces.count,
            .threads = block,
            .shared_bytes = memory.end,
            .cluster = pieces.form_cluster ? pieces.count : 1};
  }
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
  Index channels_per_block;
  Index blocks_per_cut;  ///< Of the channels.

  // For the tiled kernel.
  int pixels_per_block;
  int lanes;  ///< Threads for each pixel.
  int chunk;  ///< The channels written at a time.
};

/// Windows that reach no further than this stay in registers.
inline constexpr int kMaxRegisterReach = 4;

}  // namespace normkit::cuda
