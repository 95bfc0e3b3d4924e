// The uniforms of every kernel, and where an element lies. planner/uniforms.hpp mirrors them.

// One number for each operand. The last of `statistics` is spare, and holds an axis's size.
struct Place {
  tensors: vec4<i32>,     // x, y, weight, bias
  helpers: vec4<i32>,     // addend, residual, partials, transforms
  statistics: vec4<i32>,  // mean, variance, rstd
}

struct Uniforms {
  origin: Place,             // In elements, from the start of each operand's binding.
  types: Place,              // FLOAT16 and so on, or ABSENT.
  axes: array<Place, 20>,    // Strides: of the kept axes, innermost first, then of the reduced ones.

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
  centres: u32,
  has_silu: u32,

  eps_mantissa: f32,
  eps_exponent: i32,
  offset_head: f32,
  offset_tail: f32,

  zero: u32,
  first_output: u32,         // LRN writes only the channels from here to `end_output`.
  end_output: u32,
  channels_are_adjacent: u32,       // Whether neighbouring invocations take neighbouring channels.

  below: u32,
  above: u32,
  power: u32,
  least_base: u32,           // The bits of the range in which a base needs no care.

  greatest_base: u32,
  factor: f32,
  addend: f32,
  exponent: f32,

  exponent_head: f32,
  exponent_tail: f32,
  factor_mantissa: f32,
  factor_exponent: i32,

  addend_mantissa: f32,
  addend_exponent: i32,
  second_factor: f32,
  plain_floor: f32,          // What eps adds to a spread or raises it to; negative if it needs care.
}

@group(0) @binding(0) var<uniform> u: Uniforms;

const ABSENT = 0;
const FLOAT16 = 1;
const BFLOAT16 = 2;
const FLOAT32 = 3;
const INT32 = 5;
const INT64 = 6;

fn size_of_axis(axis: u32) -> u32 { return u32(u.axes[axis].statistics.w); }

fn advance(place: Place, axis: u32, steps: u32) -> Place {
  let stride = u.axes[axis];
  let n = i32(steps);
  return Place(place.tensors + n * stride.tensors, place.helpers + n * stride.helpers,
               place.statistics + n * stride.statistics);
}

fn advance_through(start: Place, first_axis: u32, rank: u32, number: u32) -> Place {
  var place = start;
  var rest = number;
  let last = first_axis + rank - 1u;
  for (var axis = first_axis; axis < last; axis++) {
    let outer = rest / size_of_axis(axis);
    place = advance(place, axis, rest - outer * size_of_axis(axis));
    rest = outer;
  }
  return advance(place, last, rest);
}

fn place_of_group(group: u32) -> Place { return advance_through(u.origin, 0u, u.kept_rank, group); }

fn place_of_element(group: Place, element: u32) -> Place {
  return advance_through(group, u.kept_rank, u.reduced_rank, element);
}

// A dispatch has two dimensions because one allows only 65,535 workgroups.
fn workgroup_number(id: vec3<u32>, grid: vec3<u32>) -> u32 { return id.y * grid.x + id.x; }
