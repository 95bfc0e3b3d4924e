// A group's statistic, in the frame in which it was summed: d = x * 2^-exponent - pivot. The method
// is that of src/core/statistics.hpp, but the largest magnitude chooses the scale and tells a NaN.

struct Summary {
  magnitude: u32,
  pivot: f32,
  offset: f32,  // The mean minus the pivot.
  spread: f32,  // The variance, the mean square or the mean magnitude.
}

fn is_poisoned(summary: Summary) -> bool { return summary.magnitude >= INFINITY; }

fn has_plain_frame(magnitude: u32) -> bool { return u32(exponent_of(magnitude) + 20) <= 60u; }

// Extreme values are brought to 2^24, which leaves room for their sums and for small neighbours.
fn frame_exponent(magnitude: u32) -> i32 {
  let own = exponent_of(magnitude);
  return select(max(own - 24, -126), 0, has_plain_frame(magnitude) || own == -127 || own == 128);
}

// A piece's summary and its length, as they wait in scratch memory.
fn pack_partial(summary: Summary, count: u32) -> vec4<u32> {
  return vec4((summary.magnitude & INFINITY) | count,
              bitcast<vec3<u32>>(vec3(summary.pivot, summary.offset, summary.spread)));
}

fn unpack_partial(partial: vec4<u32>) -> Summary {
  let numbers = bitcast<vec3<f32>>(partial.yzw);
  return Summary(partial.x & INFINITY, numbers.x, numbers.y, numbers.z);
}

fn count_of_partial(partial: vec4<u32>) -> f32 { return f32(partial.x & 0x7fffffu); }
