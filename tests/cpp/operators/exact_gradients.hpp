// The oracles of the backward operators, with the bound that docs/gradients.md states.
#pragma once

#include "support/operator.hpp"

namespace normkit::test {

/// What x, or its deviation from the mean, is divided by.
enum class Divisor {
  deviation,         ///< √(variance + eps), or that of the call's own mean and variance.
  root_mean_square,  ///< √(mean(x²) + eps)
  norm,              ///< max(‖x‖ₚ, eps)
};

/// dweight and dbias have shapes that broadcast against x, or lie along the call's axes.
void expect_gradients(const Call& call, Divisor divisor, const Sinks& sinks);

void expect_lrn_gradients(const Call& call, const Sinks& sinks);

}  // namespace normkit::test
