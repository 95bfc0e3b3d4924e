// Arithmetic that survives a compiler which reassociates floats and assumes them finite.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

// The same value, but the compiler can't know it, and so must round what comes before.
fn fence(value: f32) -> f32 { return bitcast<f32>(bitcast<u32>(value) ^ u.zero); }

fn fence4(values: vec4<f32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(bitcast<vec4<u32>>(values) ^ vec4(u.zero));
}

fn magnitude_of(value: f32) -> u32 { return bitcast<u32>(value) & ~SIGN; }

fn largest_of(values: vec4<u32>) -> u32 { return max(max(values.x, values.y), max(values.z, values.w)); }

fn sum_of(values: vec4<f32>) -> f32 { return (values.x + values.y) + (values.z + values.w); }

fn exponent_of(magnitude: u32) -> i32 { return i32(magnitude >> 23u) - 127; }

// For exponents from -126 to 127.
fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }

// The bits of value * 2^exponent. What rounding alone has carried past the largest number is that
// number.
fn scaled_bits(value: f32, exponent: i32) -> u32 {
  let bits = bitcast<u32>(value);
  let own = i32((bits >> 23u) & 0xffu);
  let scaled = own + exponent;
  let fraction = bits & 0x7fffffu;
  var result = (u32(scaled) << 23u) | fraction;
  result = select(result, INFINITY - u32(scaled == 255 && fraction < 32u), scaled >= 255);
  result = select(result, 0u, scaled <= 0 || own == 0);
  return select((bits & SIGN) | result, bits, own == 255);
}

fn scaled(value: f32, exponent: i32) -> f32 { return bitcast<f32>(scaled_bits(value, exponent)); }

// mantissa * 2^exponent, for numbers beyond the range of f32.
struct Wide {
  mantissa: f32,
  exponent: i32,
}

// Far below any other number's.
const EXPONENT_OF_ZERO = -100000;

// With a mantissa in [1, 2), unless it is 0 or not finite.
fn wide(value: f32, exponent: i32) -> Wide {
  let own = exponent_of(magnitude_of(value));
  return Wide(scaled(value, -own), select(own + exponent, EXPONENT_OF_ZERO, own == -127));
}

fn is_zero(value: Wide) -> bool { return value.exponent == EXPONENT_OF_ZERO; }

fn add_wide(a: Wide, b: Wide) -> Wide {
  let lead = max(a.exponent, b.exponent);
  return wide(scaled(a.mantissa, a.exponent - lead) + scaled(b.mantissa, b.exponent - lead), lead);
}

fn max_wide(a: Wide, b: Wide) -> Wide {
  if a.exponent > b.exponent || (a.exponent == b.exponent && a.mantissa > b.mantissa) { return a; }
  return b;
}

fn sqrt_wide(value: Wide) -> Wide {
  return wide(sqrt(value.mantissa * f32(1 + (value.exponent & 1))), value.exponent >> 1u);
}

// Kahan's sum.
struct LongSum {
  total: vec2<f32>,
  excess: vec2<f32>,
}

fn add_long(sum: LongSum, term: vec2<f32>) -> LongSum {
  let corrected = fence4(vec4(term - sum.excess, 0.0, 0.0)).xy;
  let next = fence4(vec4(sum.total + corrected, 0.0, 0.0)).xy;
  return LongSum(next, fence4(vec4(next - sum.total, 0.0, 0.0)).xy - corrected);
}
