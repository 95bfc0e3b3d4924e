// The boundary between the schedule of a norm with neighbours and its kernels. Each kernel is one
// stage of the formula, over a block that stays in a cache from stage to stage.
#pragma once

#include "core/coefficients.hpp"
#include "core/quantizing.hpp"
#include "cpu/kernels.hpp"

namespace normkit::cpu {

/// A tensor's next block. Stages that only compute ask for it as they go, or memory would idle
/// during them. Strides count bytes.
struct Upcoming {
  const void* data = nullptr;
  Index line_stride = 0;
  Index stride = 0;
};

struct BlockShape {
  Index lines;
  Index width;
  Index pitch;  ///< Of a buffer: whole vectors of any instruction set. Kernels may fill all of it.
  bool columns_are_groups;  ///< Otherwise the lines are.
  std::array<Upcoming, 2> upcoming{};
};

/// A block of a tensor. Strides count elements.
struct Strided {
  void* data;
  DType dtype;
  Index line_stride;
  Index stride;
};

/// A block in a buffer, whose pitch is 0 if all its lines are alike.
template <class C>
struct Buffered {
  const C* data = nullptr;
  Index pitch = 0;

  [[nodiscard]] const C* line(Index number) const { return data + (number * pitch); }
};

/// Each array has an entry for each group of a block.
template <class C>
struct BlockGroups {
  C* scale;
  C* pivot;
  C* gain;
  C* shift;
  C* a;
  C* b;
  std::array<double*, 3> totals;
};

/// z = (x̂ · weight + bias) · scale + shift.
template <class C>
struct Modulation {
  Buffered<C> weight, bias, scale, shift;
};

template <class C>
struct BlockKernels {
  using Shape = const BlockShape&;
  using Input = Buffered<C>;
  using Groups = const BlockGroups<C>&;

  /// Leaves zeros after each line.
  void (*read)(Shape, const Strided& from, C* to);
  void (*write)(Shape, Input from, const Strided& to);
  /// Through a narrower type and back.
  void (*round)(Shape, C* values, DType);
  /// Adds the offset and applies the activation, and writes its slopes if they are wanted.
  void (*activate)(Shape, C* values, const Epilogue&, C* slopes);
  /// a · b + c, or without c. Returns whether a product of no zero has underflowed.
  bool (*multiply)(Shape, Input a, Input b, Input c, C* out);

  /// Adds Σd and Σd², or Σ|d|, to the first two totals.
  void (*sum_moments)(Shape, Input s, Groups, bool is_l1);
  void (*normalize)(Shape, Input s, Groups, C* normalized);
  /// From s to z. Returns false only if no element `needs_care`.
  bool (*modulate)(Shape, Input s, Groups, const Modulation<C>&, bool centres, C* z);
  /// One line, forwards or with a `direction` of −1 back.
  void (*rotate)(C* line, const C* cos, const C* sin, Index pairs, bool is_interleaved,
                 C direction);

  /// NaN if any value is.
  C (*largest_magnitude)(const C* values, Index count);
  void (*quantize)(const C* values, Index count, float divisor, DType, std::uint8_t* to);

  /// g = dy · (slope · scale · weight). Adds Σg, Σg·x̂ and Σ|dy| to the totals, if there are any.
  void (*weigh)(Shape, Input dy, Input slope, const Modulation<C>&, Input normalized, Groups, C* g);
  /// Replaces g by (g − a − direction · b) · rstd + dsum, taking only the direction's sign if told
  /// to.
  void (*differentiate)(Shape, C* g, Input direction, bool takes_signs, Input dsum, Groups);
  /// Adds a · b · c to a table of float64.
  void (*add_products)(Shape, Input a, Input b, Input c, const Strided& table);
};

struct BlockKernelsByType {
  BlockKernels<float> narrow;
  BlockKernels<double> wide;
};

template <class C>
const BlockKernels<C>& block_kernels() {
  if constexpr (std::is_same_v<C, float>) {
    return kernels().blocks.narrow;
  } else {
    return kernels().blocks.wide;
  }
}

}  // namespace normkit::cpu
