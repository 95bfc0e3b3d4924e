// Decides which inputs go through `normkit._conversion` on their way to a view.
#pragma once

#include "library.hpp"
#include "normkit/table.hpp"

namespace normkit::python {

/// `value` itself, unless it is NumPy's to convert. The copy then lives in `scope`. `x` is
/// the operator's first tensor, unless this is that tensor.
nb::handle converted(const Operator& op, const Parameter& tensor, nb::handle value,
                     const TensorView* x, Scope& scope);

}  // namespace normkit::python
