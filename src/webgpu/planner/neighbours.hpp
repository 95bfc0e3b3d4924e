// What the planner of normalizations needs for a norm's neighbours.
#pragma once

#include "core/fused.hpp"
#include "webgpu/planner/builder.hpp"
#include "webgpu/planner/tiling.hpp"

namespace normkit::webgpu {

/// A given scale takes the role of the scales. Those and the rotation's tables have no stride along
/// the row, as they are not numbered by its elements.
Shape shape_of(const Fused& problem, const Target& target);

/// Each of these adds to a kernel's launch the accesses, files, constants and uniforms of one
/// neighbour.
void add_rotation(const Fused& problem, const Shape& shape, Unit unit, Launch& launch);
void add_held_rotation(const Fused& problem, const Shape& shape, const Tiling& tiling,
                       Launch& launch);
void add_held_quantizing(const Fused& problem, const Shape& shape, const Tiling& tiling,
                         Launch& launch);

/// Whether a team that holds a whole row in quads can do these in its registers.
bool can_rotate_held(const Fused& problem, const Shape& shape, const Tiling& tiling);
bool can_quantize_held(const Fused& problem, const Shape& shape);

/// Quantizes the y of a shape that fits the bindings.
void add_quantizing(const Fused& problem, Shape shape, Builder& builder);

/// A dispatch that has too many tensors takes copies of some from scratch memory, through one
/// binding. These are the smallest that save so many bindings.
std::vector<Role> roles_to_stage(const Shape& shape, Index excess);

/// Both put a dense tensor at `offset` in scratch memory, and return the offset for the next.
Index stage(Shape& shape, Role role, Index offset, Builder& builder);
Index place_y_in_scratch(Shape& shape, Index offset, Builder& builder);

}  // namespace normkit::webgpu
