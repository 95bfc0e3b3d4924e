// Checks and lowers what a norm has beside its usual tensors: operands, a rotation, quantizing, and
// saved or running statistics.
#pragma once

#include "core/fused.hpp"
#include "ops/grouping.hpp"

namespace normkit {

/// Whether plain kernels can't do the call. Refuses it if the back end has no others.
bool has_neighbours(const Call& call, const Arguments& arguments);

/// Refuses a tensor that lacks another, or that can't go with one.
void require_whole_keywords(const Call& call, const Grouping& grouping, const Arguments& arguments);

/// Admits a tensor of `Extent::own`, and returns the axes of x that its last axes lie along.
std::uint32_t admit_own_shape(Call& call, const Grouping& grouping, const Arguments& arguments,
                              Role role, const Argument& tensor);

Neighbours neighbours_of(const Call& call, const Arguments& arguments);

/// Adds the step, and another that quantizes if the back end wants that.
void add_fused(const Call& call, const Fused& problem, Plan& plan);

}  // namespace normkit
