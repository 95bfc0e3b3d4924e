#pragma once

#include "argument.hpp"

namespace normkit::python {

/// Adds what `normkit.onnx` needs to the module.
void bind_onnx(nb::module_& module);

}  // namespace normkit::python
