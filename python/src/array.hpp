// `normkit.Array`, for programs that have no array library for a device.
#pragma once

#include "library.hpp"

namespace normkit::python {

bool is_normkit_array(nb::handle value);
Library& array_library();

/// Adds the class to the module, with the functions that make one.
void bind_array(nb::module_& module);

}  // namespace normkit::python
