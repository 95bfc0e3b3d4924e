// Where the members of a block lie in each tensor and table, and the buffers for tensors whose
// lines the kernels can't take as they lie.
#pragma once

#include <array>

#include "cpu/arena.hpp"
#include "cpu/gradient_kernels.hpp"
#include "cpu/gradients/grid.hpp"

namespace normkit::cpu {

/// The offsets of a side's members on one track.
struct Path {
  Index step = 0;
  Index* listed = nullptr;
  bool is_even = true;  ///< Otherwise only `listed` tells.

  Index operator[](Index i) const { return is_even ? i * step : listed[i]; }
  [[nodiscard]] bool has_step(Index wanted) const { return is_even && step == wanted; }
};

/// The same for every block of a call.
struct Paths {
  Paths(const Gradients& problem, const Grid& grid, Arena& arena);

  /// Fills the lists, once there is a workspace.
  void list(const Grid& grid) const;

  struct Tensor {
    Operand operand;
    Path columns;
    Index* lines = nullptr;
    DType staged_dtype = DType::float32;
    Index* staged_lines = nullptr;
    Index staged_pitch = 0;  ///< In bytes; 0 if it isn't staged.

    /// Copies a block to or from its buffer.
    void gather(Index offset, const Place& place, std::byte* buffer) const;
    void scatter(Index offset, const Place& place, std::byte* buffer) const;
  };

  std::array<Tensor, kTensorTracks> tensors;
  /// Of the buffer for dy times an activation's slope; 0 if dx can hold that until it is written.
  Index activated_pitch = 0;
  Index* activated_lines = nullptr;
  /// Along the side that has the parameters, or the lines.
  Path weight, bias, entry;
  /// Along the side that has the groups, or the lines.
  Path slot;
  const Side& of_parameters;
  const Side& of_groups;
};

}  // namespace normkit::cpu
