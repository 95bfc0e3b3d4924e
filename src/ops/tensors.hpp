// Admits the tensors of a norm or of its gradients, and lays them along x's axes.
#pragma once

#include "core/fused.hpp"
#include "ops/grouping.hpp"

namespace normkit {

/// Instantiated for the layouts of `Problem`, `Fused` and `Gradients`. Returns x's own axes.
template <int kOperands>
AxisTable<kOperands> lay_out(Call& call, const Arguments& arguments, Layout<kOperands>& layout);

inline bool has_given_statistics(const Arguments& arguments) {
  return arguments.has(kMean) && !arguments.op.find(kMean)->is_output();
}

/// Refuses one of two tensors without the other.
void require_together(const Call& call, const Arguments& arguments, Role one, Role other);

}  // namespace normkit
