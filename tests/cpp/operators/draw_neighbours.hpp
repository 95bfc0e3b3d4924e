// Random calls with neighbours, and the backward calls that follow from them.
#pragma once

#include "support/operator.hpp"

namespace normkit::test {

/// Every keyword in any combination, shape and layout.
Call draw_any_neighbours(const Operator& op, const Scenario& scenario, Random& random);

/// A plain call as models make it, dense and aligned, with about `size` elements.
Call draw_layer(const Operator& op, DType dtype, Index size, Random& random);
/// The same with groups of about `size` elements each, for the operators over channels.
Call draw_layer_of_long_groups(const Operator& op, DType dtype, Index size, Random& random);
/// Gives such a call the neighbours of some kind of model, or another aligned combination.
void add_model_neighbours(Call& call, Random& random);

/// Whether the call is over the last axis, of an operator that has `quantize`.
bool can_quantize(const Call& call);
/// A call with `quantize`, and the one without it whose y it must quantize.
struct QuantizingPair {
  Call quantizing;
  Call plain;
};
QuantizingPair draw_quantizing(const Call& call, Variety variety, Random& random);

/// For a `batch_norm` that finds the batch's own.
void add_running_statistics(Call& call, Variety variety, Random& random);

/// Has a forward call write the statistics that its backward call can take, in float64.
void save_statistics(Call& call);
/// With some or all of the gradients. `results` need only hold the sum and any saved statistics.
Call draw_backward_of(const Call& forward, const Results& results, Variety variety, Random& random);

}  // namespace normkit::test
