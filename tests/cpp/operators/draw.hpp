// The random choices that operators have in common.
#pragma once

#include <string>

#include "support/operator.hpp"

namespace normkit::test {

void draw_input(Call& call, const std::string& name, Array values, const Scenario& scenario,
                Random& random);
void draw_x(Call& call, const Scenario& scenario, Random& random);
/// Sometimes in place.
void draw_x_and_y(Call& call, const Scenario& scenario, Random& random);
/// Each is sometimes left out.
void draw_weight_and_bias(Call& call, const Scenario& scenario, Random& random);
void draw_eps(Call& call, Random& random);

/// With the reduced axes or, in the most varied scenarios, sometimes without.
Dims draw_statistics_shape(const Scenario& scenario, Random& random);
void draw_statistics_output(Call& call, const std::string& name, const Dims& shape,
                            const Scenario& scenario, Random& random);

}  // namespace normkit::test
