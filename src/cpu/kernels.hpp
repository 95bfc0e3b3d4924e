// The boundary between the CPU schedules, compiled once, and the kernels, compiled for each
// instruction set.
#pragma once

#include <array>
#include <cstddef>

#include "core/problem.hpp"

namespace normkit::cpu {

inline constexpr Index kCacheLine = 64;
/// No instruction set has wider vectors.
inline constexpr Index kMaxVectorBytes = 64;
/// A kernel holds the statistics of as many groups as fit in this many bytes of its compute type.
inline constexpr Index kBatchLaneBytes = 4096;

struct TileOperand {
  void* data = nullptr;  ///< Null if absent.
  DType dtype = DType::float32;
  Index group_stride = 0;
  Index element_stride = 0;
  Index run_stride = 0;  ///< Of a weight or bias that is constant along each `Tile::run`.

  template <class T>
  [[nodiscard]] T* at(Index group, Index element, Index run = 0) const {
    return static_cast<T*>(data) +
           ((group * group_stride) + (element * element_stride) + (run * run_stride));
  }
};

/// Some elements of some groups. Its lines are the groups for the row kernel, and run across the
/// groups for the column kernel. Along a line x and y have stride 1, and weight and bias 1 or 0.
struct Tile {
  Index groups;
  Index length;
  Index run;  ///< Divides the length of a row.
  std::array<TileOperand, kOperandCount> operands;
  Rule rule;
  Extras extras;
  Index bundle;
  bool streams;  ///< Write y past the caches.
  /// The tile's width is the same at any thread count, so it may shape the sums.
  bool has_fixed_width;

  /// If set, the tile is only summarized, group g into `partials[g * partial_stride]`.
  Partial* partials;
  Index partial_stride;
  /// If set, one `Transform` of the compute type for each group, which is applied as it is.
  const void* transforms;

  /// Whether weight and bias are constant along this stride, or absent.
  [[nodiscard]] bool parameters_ignore(Index TileOperand::* stride) const {
    return operands[kWeight].*stride == 0 && operands[kBias].*stride == 0;
  }

  /// A group's kMean or kVariance, under `Statistic::given`.
  [[nodiscard]] double given(int operand, Index group) const {
    const TileOperand& from = operands[operand];
    return read_float<double>(from.data, from.dtype, group * from.group_stride);
  }
};

/// `lines` runs of `width` elements, for one of the LRN kernels.
struct LrnTile {
  struct Side {
    void* data;
    Index line_stride;
    Index element_stride;
  };
  Side x;
  Side y;
  Index lines;
  Index width;
  Index tap_stride;  ///< Along a line, from one channel to the next.
  Index chunk;       ///< Along a line, how many elements are buffered at a time.
  bool streams;
  std::byte* buffer;
  Index buffer_bytes;
};

struct Kernels {
  void (*rows)(const Tile&);
  void (*columns)(const Tile&);
  void (*blend)(const BlendProblem&, Index first, Index count);
  /// Each line is one channel of `width` pixels.
  void (*lrn_across_lines)(const LrnProblem&, const LrnTile&);
  /// Each line holds every channel.
  void (*lrn_along_lines)(const LrnProblem&, const LrnTile&);
};

/// For float16, bfloat16, float32 and float64.
using KernelTable = std::array<Kernels, 4>;

// NOLINTBEGIN(bugprone-dynamic-static-initializers): each is constant-initialized.
extern const KernelTable kAvx512Kernels;
extern const KernelTable kAvx2Kernels;
extern const KernelTable kNeonKernels;
extern const KernelTable kBaselineKernels;
// NOLINTEND(bugprone-dynamic-static-initializers)

/// The kernels of the instruction set in use.
const Kernels& kernels_for(DType dtype);

}  // namespace normkit::cpu
