#include "webgpu/planner/neighbours.hpp"

#include <algorithm>
#include <utility>

namespace normkit::webgpu {
namespace {

/// What a team takes at a time under a given scale.
constexpr Index kUnscaledBlock = 1024;
constexpr Index kQuantizedPerMember = 8;
/// row_rotation.wgsl reads so many entries of a table at a time.
constexpr Index kTableEntries = 4;

Index stride_along_row(const Fused& problem, int operand) {
  return problem.reduced()[0].stride[operand];
}

Index blocks_of(Index length, Index block) { return length == 0 ? 1 : ceil_div(length, block); }

Index elements_per_quad(const Shape& shape) {
  return kQuadBytes / shape.tensor(Role::x).element_bytes;
}

void reach(Tensor& tensor, Index count, Index stride) {
  const Index bytes = (count - 1) * stride * tensor.element_bytes;
  (bytes < 0 ? tensor.earlier_bytes : tensor.further_bytes) += std::abs(bytes);
}

void add_quantizing_to(const Fused& problem, Unit values, Launch& launch) {
  const bool is_given = problem.has(kGivenScale);
  const DType scales = is_given ? DType::float32 : problem.operands[kScales].dtype;
  const DType dtype = problem.has(kValues) ? problem.operands[kValues].dtype : DType::int8;
  Program& program = launch.program;
  program.files.emplace_back("quantizing");
  append(program.constants,
         {{"HAS_GIVEN_SCALE", is_given}, {"HAS_BYTE_SCALES", size_of(scales) == 1}});
  append(program.accesses, {{Role::values, values, true, {dtype}},
                            {Role::scales, unit_for_elements(scales), !is_given, {scales}}});
  launch.uniforms.block = static_cast<std::uint32_t>(problem.neighbours.block);
  launch.uniforms.block_stride = static_cast<std::int32_t>(stride_along_row(problem, kScales));
  launch.uniforms.min_amax = static_cast<float>(problem.neighbours.min_amax);
}

/// In the order of `model`'s strides. It stays broadcast where it is, unless it is y.
Index lay_in_scratch(Shape& shape, Role role, Role model, DType dtype, Index offset,
                     Builder& builder) {
  std::vector<Dimension*> order;
  for (Dimensions* list : {&shape.reduced, &shape.kept}) {
    for (Dimension& dimension : *list) {
      if (role == Role::y || dimension.stride[role] != 0) order.push_back(&dimension);
    }
  }
  std::ranges::sort(order, {}, [&](const Dimension* dimension) {
    return static_cast<std::uint64_t>(std::abs(dimension->stride[model])) - 1;
  });
  Index elements = 1;
  for (Dimension* dimension : order)
    dimension->stride[role] = std::exchange(elements, elements * dimension->size);
  const auto element_bytes = static_cast<Index>(size_of(dtype));
  shape.tensors[role] = scratch_tensor(offset, dtype, element_bytes);
  const Index end =
      round_up(offset + (elements * element_bytes), builder.capabilities().binding_alignment);
  builder.require_scratch(end);
  return end;
}

}  // namespace

Shape shape_of(const Fused& problem, const Target& target) {
  using enum Role;
  Shape shape = shape_of(problem,
                         {x, y, weight, bias, addend, residual, mean, variance, rstd, x_scale,
                          scale, shift, cos, sin, positions, values, scales, scales},
                         target);
  const Neighbours& neighbours = problem.neighbours;
  shape.unwritten_y_dtype = neighbours.y_dtype;
  if (neighbours.pairs == 0) shape.tensors[positions].reset();
  for (const auto& [role, operand] : {std::pair(cos, kCos), {sin, kSin}, {scales, kScales}}) {
    const Index stride = std::exchange(shape.reduced[0].stride[role], 0);
    std::optional<Tensor>& tensor = shape.tensors[role];
    if (!tensor) continue;
    if (role == scales) {
      reach(*tensor, blocks_of(problem.length, neighbours.block), stride);
    } else {
      reach(*tensor, neighbours.pairs, stride);
      reach(*tensor, neighbours.positions, neighbours.position_stride[operand - kCos]);
    }
  }
  return shape;
}

void add_rotation(const Fused& problem, const Shape& shape, Unit unit, Launch& launch) {
  const Neighbours& neighbours = problem.neighbours;
  Program& program = launch.program;
  program.constants.emplace_back("ROTATES", 1);
  add_file(program, "operands");
  append(program.accesses, {{Role::cos, unit, false, {problem.operands[kCos].dtype}},
                            {Role::sin, unit, false, {problem.operands[kSin].dtype}}});
  if (shape.has(Role::positions)) {
    program.accesses.push_back(
        {Role::positions, Unit::word, false, {problem.operands[kPositions].dtype}});
  }
  Uniforms& uniforms = launch.uniforms;
  uniforms.pairs = static_cast<std::uint32_t>(neighbours.pairs);
  uniforms.positions = static_cast<std::uint32_t>(std::min(neighbours.positions, Index{1} << 31));
  for (const int i : {0, 1}) {
    uniforms.pair_strides.at(i) = static_cast<std::int32_t>(stride_along_row(problem, kCos + i));
    uniforms.position_strides.at(i) = static_cast<std::int32_t>(neighbours.position_stride.at(i));
  }
}

bool can_rotate_held(const Fused& problem, const Shape& shape, const Tiling& tiling) {
  const Neighbours& neighbours = problem.neighbours;
  const auto lies_in_fours = [&](Role role, int operand) {
    if (!shape.has(role) || stride_along_row(problem, operand) != 1) return false;
    const Tensor& table = shape.tensor(role);
    Index starts =
        (table.location.offset / table.element_bytes) | neighbours.position_stride[operand - kCos];
    for (const Dimension& dimension : shape.kept) starts |= dimension.stride[role];
    return starts % kTableEntries == 0;
  };
  const Index unit =
      neighbours.is_interleaved ? kTableEntries : tiling.team * elements_per_quad(shape);
  return neighbours.pairs % unit == 0 && lies_in_fours(Role::cos, kCos) &&
         lies_in_fours(Role::sin, kSin);
}

void add_held_rotation(const Fused& problem, const Shape& shape, const Tiling& tiling,
                       Launch& launch) {
  const Neighbours& neighbours = problem.neighbours;
  const Index partner =
      neighbours.is_interleaved ? 0 : neighbours.pairs / (tiling.team * elements_per_quad(shape));
  add_rotation(problem, shape, Unit::quad, launch);
  append(launch.program.files, {"pairs", "row_rotation"});
  append(launch.program.constants,
         {{"INTERLEAVES", neighbours.is_interleaved},
          {"PARTNER", static_cast<int>(partner)},
          {"LONE_SLOTS", static_cast<int>(tiling.slots - (2 * partner))}});
}

bool can_quantize_held(const Fused& problem, const Shape& shape) {
  return problem.neighbours.pairs == 0 &&
         size_of(shape.y_dtype()) <= size_of(shape.tensor(Role::x).dtype) &&
         shape.lies_in_units(Role::values, shape.reduced[0], kWordBytes);
}

void add_held_quantizing(const Fused& problem, const Shape& shape, const Tiling& tiling,
                         Launch& launch) {
  const Index per_quad = elements_per_quad(shape);
  const Index block = problem.neighbours.block;
  const Index quads = block == problem.length ? tiling.team * tiling.slots : block / per_quad;
  const Index members = std::min(quads, tiling.team);
  add_quantizing_to(problem, Unit::word, launch);
  launch.program.files.emplace_back("row_quantizing");
  append(launch.program.constants,
         {{"QUANTIZES", 1},
          {"KEEPS_Y", shape.has(Role::y)},
          {"VALUE_WORDS", static_cast<int>(per_quad / kWordBytes)},
          {"BLOCK_SLOTS", static_cast<int>(quads / members)},
          {"BLOCKS", static_cast<int>(ceil_div(tiling.slots, quads / members))}});
  launch.uniforms.block_members = static_cast<std::uint32_t>(members);
}

void add_quantizing(const Fused& problem, Shape shape, Builder& builder) {
  const DType dtype = shape.y_dtype();
  shape.copy_role(Role::y, Role::x);
  shape.keep_only({Role::x, Role::values, Role::scales});
  const Index block = problem.has(kGivenScale) ? std::min(problem.length, kUnscaledBlock)
                                               : problem.neighbours.block;
  const Index blocks = blocks_of(problem.length, block);
  const Index workgroup = builder.capabilities().usual_workgroup();
  const Index team =
      std::min(ceil_to_power_of_two(blocks_of(block, kQuantizedPerMember)), workgroup);
  Launch launch = {.label = {"quantize", "a team to a block"},
                   .program = {.files = {"team", "quantize"},
                               .constants = {{"LEAST_SHUFFLED", 1}},
                               .accesses = {{Role::x, Unit::word}},
                               .binds_absent = false},
                   .dtype = dtype,
                   .workgroup = workgroup,
                   .workgroups = ceil_div(shape.groups() * blocks * team, workgroup)};
  add_quantizing_to(problem, Unit::atomic_word, launch);
  launch.uniforms.block = static_cast<std::uint32_t>(block);
  launch.uniforms.pieces = static_cast<std::uint32_t>(blocks);
  launch.uniforms.team = static_cast<std::uint32_t>(team);
  builder.add(shape, std::move(launch));
}

std::vector<Role> roles_to_stage(const Shape& shape, Index excess) {
  if (excess <= 0) return {};
  std::vector<Role> roles = {Role::weight, Role::bias, Role::scale, Role::shift, Role::x_scale};
  std::erase_if(roles, [&](Role role) { return !shape.has(role); });
  std::ranges::sort(roles, {}, [&](Role role) {
    const Extent extent = shape.extent(role);
    return extent.end - extent.begin;
  });
  roles.resize(std::min(roles.size(), static_cast<std::size_t>(excess) + 1));
  return roles;
}

Index stage(Shape& shape, Role role, Index offset, Builder& builder) {
  Shape copy = shape;
  copy.copy_role(role, Role::addend);
  const Index end = lay_in_scratch(copy, role, role, shape.tensor(role).dtype, offset, builder);
  shape.tensors[role] = copy.tensors[role];
  for (const auto list : {&Shape::kept, &Shape::reduced}) {
    for (std::size_t i = 0; i < (copy.*list).size(); ++i) {
      Dimension& dimension = (copy.*list)[i];
      (shape.*list)[i].stride[role] = dimension.stride[role];
      if (dimension.stride[role] == 0) dimension.size = 1;
    }
  }
  copy.copy_role(role, Role::y);
  copy.keep_only({Role::y, Role::addend});
  builder.add_elementwise(copy);
  return end;
}

Index place_y_in_scratch(Shape& shape, Index offset, Builder& builder) {
  return lay_in_scratch(shape, Role::y, Role::x, shape.y_dtype(), offset, builder);
}

}  // namespace normkit::webgpu
