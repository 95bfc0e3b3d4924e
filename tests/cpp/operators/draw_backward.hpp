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

void make_finite(Array& values);
/// The size of dy.
double draw_gradient_scale(DType dtype, Random& random);
Array draw_gradient(DType dtype, const Dims& shape, double scale, Random& random);
/// The extra tensors of `normalize_backward`.
void draw_group_sums(Call& call, double scale, const Scenario& scenario, Random& random);

/// A call of `forward`, with its values brought into the range that the gradients' bound is for,
/// and gradients in place of its outputs.
void draw_backward(Call& call, const Operator& forward, const BackwardTensors& tensors,
                   Scenario scenario, Random& random);

}  // namespace normkit::test
