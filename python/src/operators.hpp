#pragma once

#include "argument.hpp"

namespace normkit::python {

/// Adds the operators to the module. They take every argument by position.
void bind_operators(nb::module_& module);

/// Adds their gradients, in the same way.
void bind_backward(nb::module_& module);

/// Adds what makes the eager calls of `normkit.torch` cheap.
void bind_torch_shortcuts(nb::module_& module);

}  // namespace normkit::python
