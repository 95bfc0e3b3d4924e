#pragma once

#include "support/operator.hpp"

namespace normkit::test {

/// What an operator has beside x, dy and dx.
struct BackwardTensors {
  bool dweight = false;
  bool dbias = false;
  bool dsum = false;
  bool group_sums = false;
};

/// A call of `forward`, with its values brought into the range that the gradients' bound is for,
/// and gradients in place of its outputs.
void draw_backward(Call& call, const Operator& forward, const BackwardTensors& tensors,
                   Scenario scenario, Random& random);

}  // namespace normkit::test
