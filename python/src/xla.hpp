// The table of operators as one custom call of XLA, which `normkit._jax` emits.
#pragma once

#include "argument.hpp"

namespace normkit::python {

/// Adds `XLA_HANDLERS`: a capsule for each platform, by XLA's name for it.
void bind_xla(nb::module_& module);

}  // namespace normkit::python
