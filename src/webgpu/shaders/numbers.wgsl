// Arithmetic that survives a compiler which reassociates floats and assumes them finite, and a device
// which takes subnormal ones for zero.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;
const FRACTION = 0x7fffffu;
const LEAST_NORMAL = 0x800000u;

// The same value, but the compiler can't know it, and so must round what comes before.
fn fence(value: f32) -> f32 { return bitcast<f32>(bitcast<u32>(value) ^ u.zero); }

fn fence4(values: vec4<f32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(bitcast<vec4<u32>>(values) ^ vec4(u.zero));
}

fn magnitude_of(value: f32) -> u32 { return bitcast<u32>(value) & ~SIGN; }

fn largest_of(values: vec4<u32>) -> u32 { return max(max(values.x, values.y), max(values.z, values.w)); }

fn sum_of(values: vec4<f32>) -> f32 { return (values.x + values.y) + (values.z + values.w); }

fn are_finite(values: vec4<f32>) -> bool { return magnitude_of(fence(sum_of(abs(values)))) < INFINITY; }

fn exponent_of(magnitude: u32) -> i32 { return i32(magnitude >> 23u) - 127; }

// For exponents from -126 to 127.
fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }

// A number's magnitude, in a form by which zero comes after every other number.
fn rank_of(bits: u32) -> u32 { return 2u * bits - 1u; }

fn least_rank(bits: vec4<u32>) -> u32 {
  return min(min(rank_of(bits.x), rank_of(bits.y)), min(rank_of(bits.z), rank_of(bits.w)));
}

// Numbers up to 2^exponent have a lower rank, unless they are zero.
fn rank_above(exponent: i32) -> u32 { return u32(exponent + 127) << 24u; }

// Whether each is zero, or above 2^exponent.
fn are_above(values: vec4<f32>, exponent: i32) -> bool {
  return least_rank(bitcast<vec4<u32>>(values)) >= rank_above(exponent);
}

// value * 2^exponent, with subnormal numbers as zero. What rounding alone has carried past the
// largest number is that number.
fn scaled(value: f32, exponent: i32) -> f32 {
  let bits = bitcast<u32>(value);
  let own = i32((bits >> 23u) & 0xffu);
  let field = own + exponent;
  let fraction = bits & FRACTION;
  var result = (u32(field) << 23u) | fraction;
  result = select(result, INFINITY - u32(field == 255 && fraction < 32u), field >= 255);
  result = select(result, 0u, field <= 0 || own == 0);
  return bitcast<f32>(select((bits & SIGN) | result, bits, own == 255));
}

// The bits of the same, but a subnormal result is kept.
fn scaled_bits(value: f32, exponent: i32) -> u32 {
  let bits = bitcast<u32>(value);
  let own = exponent_of(bits & ~SIGN);
  let lost = u32(clamp(-126 - own - exponent, 0, 25));
  let subnormal = (((bits & FRACTION) | LEAST_NORMAL) + ((1u << lost) >> 1u)) >> lost;
  return select(bitcast<u32>(scaled(value, exponent)), (bits & SIGN) | subnormal,
                (lost != 0u) & (own != -127) & (own != 128));
}

// A subnormal number times 2^149, by a way on which no device can flush it.
fn lifted(bits: u32) -> u32 { return (bits & SIGN) | bitcast<u32>(f32(i32(bits & FRACTION))); }

// mantissa * 2^exponent, for numbers beyond the range of f32.
struct Wide {
  mantissa: f32,
  exponent: i32,
}

// Far below any other number's.
const EXPONENT_OF_ZERO = -100000;

// With a mantissa in [1, 2), unless it is 0 or not finite.
fn wide(value: f32, exponent: i32) -> Wide {
  let given = bitcast<u32>(value);
  let is_subnormal = (given & INFINITY) == 0u;
  let bits = select(given, lifted(given), is_subnormal);
  let own = exponent_of(bits & ~SIGN);
  let mantissa = select((bits & ~INFINITY) | bitcast<u32>(1.0f), bits, (own == -127) | (own == 128));
  return Wide(bitcast<f32>(mantissa),
              select(own + exponent - select(0, 149, is_subnormal), EXPONENT_OF_ZERO, own == -127));
}

fn bits_of(value: Wide) -> u32 { return scaled_bits(value.mantissa, value.exponent); }

fn is_zero(value: Wide) -> bool { return value.exponent == EXPONENT_OF_ZERO; }

fn add_wide(a: Wide, b: Wide) -> Wide {
  let lead = max(a.exponent, b.exponent);
  return wide(scaled(a.mantissa, a.exponent - lead) + scaled(b.mantissa, b.exponent - lead), lead);
}

fn subtract_wide(a: Wide, b: Wide) -> Wide { return add_wide(a, Wide(-b.mantissa, b.exponent)); }

fn multiply_wide(a: Wide, b: Wide) -> Wide { return wide(a.mantissa * b.mantissa, a.exponent + b.exponent); }

// Unless the or-ed bits of two terms have a lower rank, no flushing can change their sum.
const LEAST_PLAIN_TERMS = 32u << 24u;

// Correctly rounded, on any device.
fn add_two(a: f32, b: f32) -> f32 {
  if rank_of(bitcast<u32>(a) | bitcast<u32>(b)) >= LEAST_PLAIN_TERMS { return a + b; }
  return bitcast<f32>(bits_of(add_wide(wide(a, 0), wide(b, 0))));
}

fn max_wide(a: Wide, b: Wide) -> Wide {
  if a.exponent > b.exponent || (a.exponent == b.exponent && a.mantissa > b.mantissa) { return a; }
  return b;
}

fn sqrt_wide(value: Wide) -> Wide {
  return wide(sqrt(value.mantissa * f32(1 + (value.exponent & 1))), value.exponent >> 1u);
}

// The leading 12 bits of each. Products of such halves are exact, whether or not a device fuses them.
fn upper_halves(values: vec4<f32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(bitcast<vec4<u32>>(values) & vec4(0xfffff000u));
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
