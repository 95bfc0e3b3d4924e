// What group_norm, instance_norm and batch_norm have in common.
#pragma once

#include "support/operator.hpp"

namespace normkit::test {

/// (N, C, ...) as (N, groups, channels of a group, positions), which keeps the row-major order.
Dims grouped_shape(const Dims& shape, Index groups, Index channels_in_group);

/// The call with x in its grouped shape, and weight and bias broadcast along the channels, for the
/// oracle of an operator over `axes` of that shape.
Call regrouped(Call call, const Dims& shape, const Dims& axes);

/// x with a kind of values for each group over `axes` of the grouped `shape`, y, weight, bias and
/// eps.
void draw_over_channels(Call& call, const Dims& shape, const Dims& axes, Scenario scenario,
                        Random& random);

}  // namespace normkit::test
