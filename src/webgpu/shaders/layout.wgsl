// The uniforms of every kernel, and where an element lies. planner/uniforms.hpp mirrors them.

// One number for each operand. The last of `extras` is spare, and holds an axis's size.
struct Place {
  tensors: vec4<i32>,     // x, y, weight, bias
  helpers: vec4<i32>,     // addend, residual, partials, transforms
  statistics: vec4<i32>,  // mean, variance, rstd, and x_scale
  operands: vec4<i32>,    // scale, shift, cos, sin
  extras: vec4<i32>,      // positions, values, scales
}

// (head + tail) * 2^exponent. The exponent is 0 unless it needs care.
struct Offset {
  head: f32,
  tail: f32,
  exponent: i32,
  spare: u32,
}

struct Uniforms {
  kept_rank: u32,
  reduced_rank: u32,
  groups: u32,
  length: u32,

  workgroups: u32,
  team: u32,                 // Invocations that share one piece of one group: a power of two.
  pieces: u32,
  piece_length: u32,

  partial_stride: i32,       // From one piece's partial to the next.
  divisor: u32,
  rounds: u32,
  plain_floor: f32,          // What eps adds to a spread or raises it to; negative if it needs care.

  eps_mantissa: f32,
  eps_exponent: i32,
  offset_head: f32,
  offset_tail: f32,

  zero: u32,
  first_output: u32,         // LRN writes only the channels from here to `end_output`.
  end_output: u32,
  channels_are_adjacent: u32,  // Whether neighbouring invocations take neighbouring channels.

  below: u32,
  above: u32,
  least_base: u32,           // The bits of the range in which a base needs no care.
  greatest_base: u32,

  factor: f32,               // LRN's, or leaky ReLU's negative slope.
  addend: f32,
  exponent: f32,

  exponent_head: f32,
  exponent_tail: f32,
  factor_mantissa: f32,
  factor_exponent: i32,

  addend_mantissa: f32,
  addend_exponent: i32,
  second_mantissa: f32,      // Of an elementwise sum's second factor.
  second_exponent: i32,

  offset_exponent: i32,      // Scales the offset's head and tail; 0 unless they need care.

  x_scale_offset: Offset,
  scale_offset: Offset,
  shift_offset: Offset,

  pair_strides: vec2<i32>,   // Of cos and sin.
  position_strides: vec2<i32>,

  pairs: u32,                // Of a row, that are rotated.
  positions: u32,            // The rows of the rotation's tables.
  block_stride: i32,         // Of the scales.
  block: u32,

  block_members: u32,        // The invocations that hold a block between them.
  min_amax: u32,             // Its bits.
  spare: vec2<u32>,

  origin: Place,             // In elements, from the start of each operand's binding.
  types: Place,              // FLOAT16 and so on, or ABSENT.
  outermost: Place,          // The last kept axis again, where no index is needed to reach it.
  axes: array<Place, 20>,    // Strides: of the reduced axes, innermost first, then of the kept ones.
}

@group(0) @binding(0) var<uniform> u: Uniforms;

const ABSENT = 0;
const FLOAT16 = 1;
const BFLOAT16 = 2;
const FLOAT32 = 3;
const INT32 = 5;
const INT64 = 6;

fn size_of_axis(axis: u32) -> u32 { return u32(u.axes[axis].extras.w); }

fn stride_on(place: Place, stride: Place, steps: u32) -> Place {
  let n = i32(steps);
  return Place(place.tensors + n * stride.tensors, place.helpers + n * stride.helpers,
               place.statistics + n * stride.statistics, place.operands + n * stride.operands,
               place.extras + n * stride.extras);
}

fn advance(place: Place, axis: u32, steps: u32) -> Place { return stride_on(place, u.axes[axis], steps); }

// Takes `rest` through the axes from `first` to before `end`, and leaves what is left of it.
fn advance_through(start: Place, first: u32, end: u32, rest: ptr<function, u32>) -> Place {
  var place = start;
  for (var axis = first; axis < end; axis++) {
    let outer = *rest / size_of_axis(axis);
    place = advance(place, axis, *rest - outer * size_of_axis(axis));
    *rest = outer;
  }
  return place;
}

fn place_of_group(group: u32) -> Place {
  var rest = group;
  var place = u.origin;
  if u.kept_rank > 1u {
    place = advance_through(place, u.reduced_rank, u.reduced_rank + u.kept_rank - 1u, &rest);
  }
  return stride_on(place, u.outermost, rest);
}

fn place_of_element(group: Place, element: u32) -> Place {
  var rest = element;
  let place = advance_through(group, 0u, u.reduced_rank - 1u, &rest);
  return advance(place, u.reduced_rank - 1u, rest);
}

// A dispatch has two dimensions because one allows only 65,535 workgroups.
fn workgroup_number(id: vec3<u32>, grid: vec3<u32>) -> u32 { return id.y * grid.x + id.x; }
