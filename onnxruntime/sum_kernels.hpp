// The vector loops of `SkipSum`, which are compiled once for each of normkit's instruction sets.
#pragma once

#include <array>

#include "core/portable.hpp"

namespace normkit::ort {

/// A matrix whose rows are each dense, or else one element repeated.
struct Lines {
  void* data = nullptr;  ///< Null if absent.
  Index row_stride = 0;
  bool repeats = false;
};

struct SumBlock {
  Index rows;
  Index length;
  Lines x;
  Lines skip;
  Lines bias;
  Lines sum;
  Lines y;
};

/// For one element type.
struct SumKernels {
  /// Stores x + skip + bias densely in `wide`, and in `sum`. Returns whether all of it is finite;
  /// if not, what it has stored is unspecified.
  bool (*add)(const SumBlock& block, float* wide);
  /// Rounds `wide` into y.
  void (*narrow)(const SumBlock& block, const float* wide);
  void (*widen)(const void* from, Index length, float* to);
};

/// For float16, bfloat16 and float32.
using SumKernelTable = std::array<SumKernels, 3>;

namespace avx512 {
extern const SumKernelTable kKernels;
}
namespace avx2 {
extern const SumKernelTable kKernels;
}
namespace neon {
extern const SumKernelTable kKernels;
}
namespace baseline {
extern const SumKernelTable kKernels;
}

}  // namespace normkit::ort
