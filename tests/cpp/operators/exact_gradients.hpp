// The oracles of the backward operators, with the bound that docs/gradients.md states.
#pragma once

#include "support/operator.hpp"

namespace normkit::test {

/// Of any norm, with any neighbours.
void expect_gradients(const Call& call, const Sinks& sinks);

void expect_lrn_gradients(const Call& call, const Sinks& sinks);

}  // namespace normkit::test
