// The boundary between the CPU schedules, compiled once, and the kernels, compiled for each
// instruction set.
#pragma once

#include <array>
#include <cstddef>

#include "core/problem.hpp"

namespace normkit::cpu {

inline constexpr Index kCacheLine = 64;
/// A tile of up to this size is still in some cache for its second pass.
inline constexpr Index kCachedTileBytes = Index{4} << 20;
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

  /// For a type that is known only at run time.
  [[nodiscard]] std::byte* address(Index group, Index element) const {
    return static_cast<std::byte*>(data) +
           (((group * group_stride) + (element * element_stride)) * Index(size_of(dtype)));
  }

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
  std::array<TileOperand, kForwardRoles> operands;
  Rule rule;
  Epilogue epilogue;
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

struct LrnKernels {
  /// Each line is one channel of `width` pixels.
  void (*across_lines)(const LrnProblem&, const LrnTile&);
  /// Each line holds every channel.
  void (*along_lines)(const LrnProblem&, const LrnTile&);
};

using TileKernel = void (*)(const Tile&);
using ElementwiseKernel = void (*)(const ElementwiseProblem&, Index first, Index count);

/// One for each float type.
template <class Kernel>
struct ByType {
  Kernel float16, bfloat16, float32, float64;

  const Kernel& operator[](DType dtype) const {
    if (dtype == DType::float16) return float16;
    if (dtype == DType::bfloat16) return bfloat16;
    if (dtype == DType::float32) return float32;
    if (dtype == DType::float64) return float64;
    stop_at_unknown_type();
  }
};

struct BlockKernelsByType;
struct GradientKernels;

/// Each family is a file of kernels/, which is compiled once for each instruction set.
struct Kernels {
  const ByType<TileKernel>& rows;
  const ByType<TileKernel>& columns;
  const ByType<ElementwiseKernel>& elementwise;
  const ByType<LrnKernels>& lrn;
  const BlockKernelsByType& blocks;
  const ByType<GradientKernels>* gradients;  ///< Null in WebAssembly.
};

#define NORMKIT_DECLARE_KERNELS(set)                   \
  namespace set {                                      \
  extern const ByType<TileKernel> kRows, kColumns;     \
  extern const ByType<ElementwiseKernel> kElementwise; \
  extern const ByType<LrnKernels> kLrn;                \
  extern const BlockKernelsByType kBlocks;             \
  extern const ByType<GradientKernels> kGradients;     \
  }
// NOLINTBEGIN(bugprone-dynamic-static-initializers): each is constant-initialized.
NORMKIT_DECLARE_KERNELS(avx512)
NORMKIT_DECLARE_KERNELS(avx2)
NORMKIT_DECLARE_KERNELS(neon)
NORMKIT_DECLARE_KERNELS(baseline)
// NOLINTEND(bugprone-dynamic-static-initializers)
#undef NORMKIT_DECLARE_KERNELS

/// Those of the instruction set in use.
const Kernels& kernels();

}  // namespace normkit::cpu
