#pragma once

#include "argument.hpp"

namespace normkit::python {

/// Adds what makes the eager calls of `normkit.torch` cheap.
void bind_torch(nb::module_& module);

}  // namespace normkit::python
