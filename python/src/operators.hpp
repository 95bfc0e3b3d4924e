#pragma once

#include "argument.hpp"

namespace normkit::python {

/// Adds the operators to the module. They take every argument by position.
void bind_operators(nb::module_& module);

}  // namespace normkit::python
