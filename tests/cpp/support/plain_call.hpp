#pragma once

#include "support/operator.hpp"

namespace normkit::test {

/// A call on dense, ordinary values, with the tensors that the operator needs and default options.
/// Only its values are random, so calls of one scenario take the same schedule.
Call plain_call(const Operator& op, const Scenario& scenario, Random& random);

}  // namespace normkit::test
