// The shapes of the kernels for neighbours and gradients, as plain data that those kernels read
// too.
#pragma once

#include "cuda/plans.hpp"
#include "cuda/row_forms.hpp"

namespace normkit::cuda {

/// Divides a number below 2³¹ by multiplying.
class Divider {
 public:
  Divider() = default;
  explicit Divider(Index number)
      : divisor(static_cast<int>(number)),
        shift_(std::bit_width(static_cast<std::uint64_t>(number - 1))),
        multiplier_(static_cast<std::uint32_t>((((Index{1} << shift_) - number) << 32) / number) +
                    1) {}

  [[nodiscard]] NORMKIT_HD int divide(int dividend) const {
    const auto bits = static_cast<std::uint32_t>(dividend);
    return static_cast<int>(
        (static_cast<std::uint32_t>((std::uint64_t{bits} * multiplier_) >> 32U) + bits) >> shift_);
  }

  int divisor = 1;

 private:
  unsigned shift_ = 0;
  std::uint32_t multiplier_ = 1;
};

inline constexpr Index kMaxDividend = (Index{1} << 31) - (Index{1} << 20);

/// A group's index along each kept axis, if there are at most three of those and few enough groups.
class KeptDigits {
 public:
  using Digits = std::array<int, 3>;

  template <int kOperands>
  static bool suit(const Layout<kOperands>& layout) {
    return layout.kept_rank <= 3 && layout.groups <= kMaxDividend;
  }

  KeptDigits() = default;
  template <int kOperands>
  explicit KeptDigits(const Layout<kOperands>& layout) {
    for (int i = 0; suit(layout) && i < 2 && i < layout.kept_rank; ++i)
      dividers_[i] = Divider(layout.axes[i].size);
  }

  template <int kOperands>
  [[nodiscard]] NORMKIT_HD Digits of(const Layout<kOperands>& layout, Index group) const {
    Digits digits = {static_cast<int>(group), 0, 0};
    if (layout.kept_rank == 1) return digits;
    for (int i = 0; i < 2; ++i) {
      digits[i + 1] = dividers_[i].divide(digits[i]);
      digits[i] -= digits[i + 1] * dividers_[i].divisor;
    }
    return digits;
  }

  template <int kOperands>
  static NORMKIT_HD Index offset(const Layout<kOperands>& layout, int role, const Digits& digits) {
    const auto along = [&](int i) {
      return static_cast<unsigned>(digits[i]) * layout.axes[i].stride[role];
    };
    return layout.kept_rank == 1 ? along(0) : along(0) + along(1) + along(2);
  }

 private:
  std::array<Divider, 2> dividers_;
};

constexpr bool is_ramp(Activation activation) {
  return activation == Activation::relu || activation == Activation::leaky_relu;
}

/// Whether kernels have the activation in line, if there is one. A call would cost registers.
inline bool is_inline(const Epilogue& form) {
  return !form.has_activation() || form.activation == kInlinedActivation ||
         is_ramp(form.activation);
}

// Rows in registers, with any neighbours.

/// The neighbouring elements of a row that a thread takes together, whatever their type.
inline constexpr int kUnit = 8;
inline constexpr int kMaxUnitTeam = 512;
inline constexpr int kMaxUnits = 4;

constexpr bool is_light(int form) { return form >= 0 && form < 2 * forms::kLight; }

/// Of the forward kernel on one multiprocessor, which sets its registers.
constexpr int resident_unit_threads(int units, bool is_quick, int last_form) {
  return units == 1 ? kMaxBlock : is_light(last_form) ? 768 : is_quick ? 640 : kMaxUnitTeam;
}

/// Where a tensor has each row, in bytes.
struct RowTensor {
  std::byte* data;
  std::array<int, 3> strides;  ///< For each of `KeptDigits`.
  int ahead;                   ///< To the row that L2 is asked for.
};

/// False if the layout has no digits, or a stride is too long.
template <int kOperands>
bool find_rows(const Layout<kOperands>& layout, int role, RowTensor& tensor) {
  tensor.data = static_cast<std::byte*>(layout.operands[role].data);
  if (!KeptDigits::suit(layout)) return false;
  for (int i = 0; i < layout.kept_rank; ++i) {
    const Index stride = layout.axes[i].stride[role] * layout.element_bytes(role);
    if (std::abs(stride) > kMaxDividend) return false;
    tensor.strides[i] = static_cast<int>(stride);
  }
  return true;
}

struct UnitPlan {
  int units;  ///< Of each thread.
  int team;
  int block;
  Index blocks;
  Index shared_bytes;
  std::uint32_t roles;   ///< A bit for each tensor that there is.
  std::uint32_t packed;  ///< Those whose every unit is aligned and whole.
  std::uint32_t wide;    ///< Those of float32.
  /// Those that have a contiguous row for each group, which L2 is asked for ahead of time.
  std::uint32_t streams;
  /// A kernel needs no call for it: `tensors` are set, each is packed or an input that is constant
  /// along the row, pairs fill units, and each activation `is_inline`.
  bool is_quick;
  /// Twice its place in `row_forms`, plus 1 for bfloat16; −1 if it has none.
  int form;
  KeptDigits digits;
  Index rows_ahead;

  // For gradients. Each block has some of a *segment*: rows that all add to the same sums.
  int dy_role;
  Index segment;
  Index pieces;  ///< Of a segment.
  Index piece_rows;
  int sum_count;
  /// For each role, which of a block's sums is its own; −1 if none is.
  std::array<std::int16_t, kGradientRoles> sum_of;

  std::array<RowTensor, kGradientRoles> tensors;
};

/// Plain gradients of aligned rows. A team takes every `teams`th row, the next of which is always
/// on its way to shared memory.
struct GradientRowPlan {
  /// All but the last pass through shared memory.
  enum Stream : std::uint8_t { kOfX, kOfDy, kOfDsum, kOfDx, kStreams };

  std::array<RowTensor, kStreams> tensors;
  KeptDigits digits;
  int packs_per_thread;
  int team;
  int block;
  int streams;          ///< x, dy, and dsum if there is one.
  bool has_uniform_dy;  ///< It is constant along each row.
  Index blocks;
  Index shared_bytes;
};

inline constexpr int kMaxGradientTeam = 512;
/// Rows of a team that shared memory holds. More in flight only make the stores wait.
inline constexpr int kGradientBuffers = 2;
/// A thread keeps a weight and two sums for each of this many elements, or half as many again.
/// Without dbias it has room for twice as many.
inline constexpr int kGradientElements = 16;

// Given statistics, on tensors that are dense and lie alike.

inline constexpr int kGivenBlock = 256;
inline constexpr int kMaxGivenPacks = 4;

struct GivenPlan {
  Index packs;  ///< Of x.
  Index channels;
  Divider plane;  ///< The neighbouring elements of one channel.
  int packs_per_thread;
  // For planes of one element.
  Divider lanes;   ///< Threads across a line.
  Divider strips;  ///< Blocks across a line.
  Index lines;
  Geometry geometry;
};

// Tiles of any other layout: see kernels/tile.cuh.

inline constexpr int kTileBlock = 256;
/// A thread's batches of lines that are on their way while it works on one.
inline constexpr int kBatchesInFlight = 2;

/// A block adds up this many of its band's sums by itself.
inline constexpr int kMaxExchangedAtOnce = 8 * kTileBlock;

constexpr int lines_of_batch(Index unit_bytes) {
  return static_cast<int>(unit_bytes <= 4 ? 8 : 2 * kPackBytes / unit_bytes);
}

/// Divides numbers below 2¹⁵ in one multiplication.
class TileDivider {
 public:
  TileDivider() = default;
  explicit TileDivider(Index number)
      : divisor(static_cast<int>(number)),
        multiplier_(static_cast<std::uint32_t>(ceil_div(Index{1} << 31, number))) {}

  [[nodiscard]] NORMKIT_HD int divide(int dividend) const {
    return static_cast<int>(
        (std::uint64_t{static_cast<std::uint32_t>(2 * dividend)} * multiplier_) >> 32U);
  }

  int divisor = 1;

 private:
  std::uint32_t multiplier_ = 0;
};

/// Line number l lies l · `line_stride` + ⌊l / inner lines⌋ · `gap` bytes from the first.
struct TileStream {
  int role;
  bool is_packed;
  int stride;  ///< Between the elements of a thread's pack.
  int line_stride;
  int gap;
};

struct TilePlan {
  /// What weight, bias, scale and shift are constant along.
  enum class Parameters : std::uint8_t { by_cell, by_line, by_element };
  /// The first three pass through shared memory. The last counts elements rather than bytes.
  enum Stream : std::uint8_t {
    kOfX,
    kOfSecond,
    kOfThird,
    kOfResult,
    kOfDshift,
    kOfElements,
    kStreams
  };

  /// Byte offsets in a block's shared memory, after the ring.
  struct Memory {
    int scratch;
    int totals;
    int frames;
    int findings;
    int parameters;
    int line_sums;
    int end;
  };

  Parameters parameters;
  /// A pack lies within a cell, and neighbouring threads take neighbouring lines.
  bool is_uniform;
  bool exchanges;   ///< A tile's blocks add up their sums, and so must all be resident.
  bool in_cluster;  ///< Or else in a cooperative grid.
  bool streams_shift;
  bool has_wide_dy;     ///< The third stream is then the second half of each of its packs.
  bool streams_weight;  ///< The cells then have no parameters.
  bool is_packed;       ///< All its inputs are.
  /// It has nothing that its loops would have to ask about, beside a weight and a bias for each
  /// cell and an activation that `is_inline`.
  bool is_plain;
  int width;                 ///< Of a thread's pack.
  TileDivider slots;         ///< Threads across a line.
  TileDivider members;       ///< Threads that share a slot's lines.
  TileDivider run;           ///< The columns of a cell.
  TileDivider group_cells;   ///< The cells of a group.
  TileDivider slot_entries;  ///< Of the scratch memory.
  int cell_axis;  ///< Among the problem's axes: that of a group's cells, or of tabled lines.
  int cell_step;  ///< From a cell's first element to the next one's.
  int groups;     ///< Of a tile.
  KeptDigits digits;
  Index tiles;
  /// Those whose cells have sums in the workspace. If that is not all, a band's tiles all have the
  /// same parameters, and add to the sums of its first.
  Index tabled_groups;

  Index lines;
  Index piece_lines;
  Divider inner_lines;
  Divider pieces;  ///< The blocks that share a tile.
  int bands;       ///< Sets of such blocks, each of which takes every `bands`th tile.
  int batches;     ///< Of each thread's lines.
  int stages;      ///< The batches that the ring holds.
  int stage_bytes;

  int inputs;
  std::array<TileStream, kStreams> streams;
  int tiles_ahead;
  int lines_ahead;  ///< Of each thread, that L2 is asked for in the tile that far ahead.
  /// Sums are multiplied by this power of two, so that those of a very long group stay in range.
  float share;
  Memory memory;

  [[nodiscard]] NORMKIT_HD int cells() const { return groups * group_cells.divisor; }
  /// Of each band's exchange buffer, in pairs of sums: two rounds, each with a row for each piece
  /// and one for their total.
  [[nodiscard]] NORMKIT_HD int exchange_entries() const {
    return 2 * (pieces.divisor + 1) * cells();
  }
};

/// Where a tile kernel keeps what outlives a block.
struct TileWorkspace {
  unsigned* arrivals;  ///< For each band, a line of L2 apart.
  void* exchange;
  std::uint8_t* marks;  ///< For each piece of each tile, whether its gradients must be done again.
  void* sums;           ///< Null if no output is a sum.
};

/// The gradients of groups this short, without parameters, are each one thread's.
inline constexpr int kMaxShortGradient = 4;

// Outputs that are sums.

inline constexpr int kSumBlock = 512;

/// One of them: its groups are the output's elements.
struct SummedOutput : Layout<6> {
  /// kEntry counts the source's entries, and the last two the problem's groups and elements.
  enum Track : std::uint8_t { kEntry, kOutput, kOfX, kOfDy, kGroup, kElement, kTracks };
  int role;
  int members;  ///< The threads that share a sum; a power of two.
  bool has_adjacent_members;
  Index first;  ///< Its first entry.

  SummedOutput() {}  // NOLINT(modernize-use-equals-default): as for Problem.

  [[nodiscard]] NORMKIT_HD Index blocks() const {
    return ((groups * members) + kSumBlock - 1) / kSumBlock;
  }
};

/// The commonest of them: float32 parts at equal steps, for a weight or a bias of one axis.
struct PlainSums {
  struct Output {
    void* data;
    int stride;
    int first;
  };
  std::array<Output, 2> outputs;
  DType dtype;
  int blocks_of_output = 0;  ///< 0 if the sums are not such.
  int blocks = 0;
  int count;  ///< The elements of each output.
  int parts;
  int stride;  ///< From an element's first part to the next element's.
  int part_stride;
  int lane_bits;  ///< A block has 2 to this power of the elements.
};

struct SumPlan {
  enum class Source : std::uint8_t {
    partials,  ///< Parts of each output's own sums.
    cells,     ///< Each cell's Σdz and Σdz·x̂, as neighbours, which a scale has yet to multiply.
    elements,  ///< The tensors, by each group's `WideCoefficients`.
  };
  PlainSums plain;
  Source source;
  int count = 0;
  /// After the outputs' blocks, this many do again the groups of the tiles that have marks.
  int mending_blocks = 0;
  Index mended_groups;  ///< Of each.
  int groups_of_tile;
  int marks_of_tile;
  std::array<SummedOutput, 5> outputs;
};

inline constexpr std::array kSummedRoles = {kDweight, kDbias, kDxScale, kDyScale, kDyShift};

/// Copies operand 1 to operand 0. The first reduced axis is the one along which that is dense, and
/// the second the source's.
struct Transposition : Layout<2> {
  int width;  ///< Of a thread's square; 1 if a block shares one.
  int lanes;  ///< Of a block's 256 squares, those along the first axis.
};

struct LrnGradientPlan {
  bool is_careful;  ///< The window is too long for a tile.
  bool pixels_are_adjacent;
  int pixels;     ///< Of a tile.
  int channels;   ///< That it writes.
  Divider inner;  ///< The pixels, or the channels with those round them.
  Index cuts;     ///< Of the channels.
};

inline constexpr int kLrnGradientBlock = 256;
constexpr int lrn_gradients_per_thread(std::size_t element_bytes) {
  return element_bytes == 8 ? 8 : 16;
}

}  // namespace normkit::cuda
