// The boundary between the host's planning and the kernels for neighbours and gradients.
#pragma once

#include "cuda/device.hpp"
#include "cuda/fused_plans.hpp"

namespace normkit::cuda {

void launch_fused_rows(const Fused& problem, const UnitPlan& plan, const Queue& queue);
void launch_formed_rows(const Fused& problem, const UnitPlan& plan, const Queue& queue);
void launch_given(const Fused& problem, const GivenPlan& plan, const Queue& queue);

// These two return false, with nothing written, if the context is too small to hold all the blocks.
bool launch_tiles(const Fused& problem, const TilePlan& plan, const TileWorkspace& workspace,
                  const Queue& queue);
bool launch_tiles(const Gradients& problem, const TilePlan& plan, const TileWorkspace& workspace,
                  const Queue& queue);

void launch_carefully(const Fused& problem, const Queue& queue);
/// Leaves each group's `WideCoefficients` in `coefficients`, unless that is null.
void launch_carefully(const Gradients& problem, void* coefficients, const Queue& queue);

/// Unless `sums` is null, each block leaves there its Σdy of each column, if there is a dbias.
/// After all of those come their Σdy·x̂.
void launch_gradient_rows(const Gradients& problem, const GradientRowPlan& plan, float* sums,
                          const Queue& queue);
/// `sums` has a row for each block, for each of the plan's sums in turn.
void launch_fused_gradient_rows(const Gradients& problem, const UnitPlan& plan, void* sums,
                                const Queue& queue);

void launch_sums(const Gradients& problem, const SumPlan& plan, const void* source,
                 const std::uint8_t* marks, const Queue& queue);
void launch_short_gradients(const Gradients& problem, const Queue& queue);
void launch_transposition(const Transposition& problem, const Queue& queue);
void launch_lrn_gradients(const LrnGradients& problem, const LrnGradientPlan& plan,
                          const Queue& queue);

}  // namespace normkit::cuda
