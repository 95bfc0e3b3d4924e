// The random choices that operators have in common.
#pragma once

#include <string>

#include "support/operator.hpp"

namespace normkit::test {

/// For a tensor of x's shape.
Layout draw_layout(const Scenario& scenario, Access access, Random& random);

void draw_input(Call& call, const std::string& name, Array values, const Scenario& scenario,
                Random& random);
void draw_x(Call& call, const Scenario& scenario, Random& random);
/// Sometimes in place.
void draw_x_and_y(Call& call, const Scenario& scenario, Random& random);
void draw_x_and_y(Call& call, Array x, const Scenario& scenario, Random& random);
/// The shape of a weight or bias that lies along the normalized axes or is broadcast.
Dims draw_parameter_shape(const Scenario& scenario, Random& random);
/// Each is sometimes left out.
void draw_weight_and_bias(Call& call, const Scenario& scenario, Random& random);
void draw_eps(Call& call, Random& random);
/// The activation and y's type, for a call that has a y.
void draw_epilogue(Call& call, const Scenario& scenario, Random& random);

/// With the reduced axes or, in the most varied scenarios, sometimes without.
Dims draw_statistics_shape(const Scenario& scenario, Random& random);
/// A mean and a variance, mostly x's own as far as their type can hold them.
void draw_given_statistics(Call& call, const Dims& mean_shape, const Dims& variance_shape,
                           const Scenario& scenario, Random& random);
void draw_statistics_output(Call& call, const std::string& name, const Dims& shape,
                            const Scenario& scenario, Random& random);

}  // namespace normkit::test
