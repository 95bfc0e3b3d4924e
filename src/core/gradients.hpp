// What a back end is given for a backward pass. With g = dy · weight, every operator but LRN has
//
//     dx = rstd · (g − a − x̂ · b) + dsum,    dweight = Σ dy · x̂,    dbias = Σ dy,
//
// where a and b come from a group's Σg and Σg·x̂. The L1 norm has the sign of x in place of x̂ in dx.
#pragma once

#include "core/fused.hpp"

namespace normkit {

inline constexpr int kGradientRoles = kDresidual + 1;

/// Its groups may be empty, or there may be none; an empty tensor is left out. Unless statistics
/// are given, kMean and one of kRstd and kVariance are those that the forward call saved, if any.
struct Gradients : NormWithNeighbours<kGradientRoles> {
  /// It has operands or a rotation, or tensors that are narrower than its sum.
  bool has_neighbours = false;

  Gradients() {}  // NOLINT(modernize-use-equals-default): as for Problem.

  /// Whether an output has an element for each of x's, and so is no sum.
  [[nodiscard]] NORMKIT_HD bool is_whole(int role) const {
    NORMKIT_NO_UNROLL
    for (int i = 0; i < kept_rank + reduced_rank; ++i) {
      if (axes[i].size != 1 && axes[i].stride[role] == 0) return false;
    }
    return has(role);
  }

  [[nodiscard]] NORMKIT_HD bool has_parameter_gradients() const {
    return has(kDweight) || has(kDbias);
  }
};

/// The one reduced axis is the channels.
struct LrnGradients : Layout<3>, LrnWindow {
  enum : std::uint8_t { x, dy, dx };
};

}  // namespace normkit
