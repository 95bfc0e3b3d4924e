#pragma once

#include "webgpu/planner/shape.hpp"

namespace normkit::webgpu {

/// Gives each of the program's accesses a slot, and sets the dispatch's bindings and origins.
void bind(const Shape& shape, const Target& target, Dispatch& dispatch);

}  // namespace normkit::webgpu
