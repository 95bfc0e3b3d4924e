// `normkit.Array`, for programs that have no array library for a device.
#pragma once

#include <memory>

#include "library.hpp"
#include "webgpu.hpp"

namespace normkit::python {

bool is_normkit_array(nb::handle value);
Library& array_library();

/// Notes that `array`, a normkit array, gets its values only when `recording` is submitted.
void mark_recorded(nb::handle array, const std::shared_ptr<OpenRecording>& recording);

/// Refuses a normkit array that is yet to be written by a recording other than `current`.
void require_submitted(const Argument& array, const OpenRecording* current = nullptr);

/// Adds the class to the module, with the functions that make one.
void bind_array(nb::module_& module);

}  // namespace normkit::python
