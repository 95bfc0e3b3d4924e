// A block's divisor and the bytes of its values, with the bits of core/quantizing.hpp. WGSL's division
// is not correctly rounded, so it only ever gives an estimate here.

const IS_INT8 = values_TYPE == 9;
const IS_E5M2 = values_TYPE == 8;
const MANTISSA_BITS = 3u - u32(IS_E5M2);
const LEAST_EXPONENT = 121u - 8u * u32(IS_E5M2);  // Of a normal number, with float32's bias.
// The largest value is LARGEST_DIGITS * 2^LARGEST_EXPONENT.
const LARGEST_DIGITS = 112u + 15u * u32(IS_INT8);
const LARGEST_EXPONENT = 2u * u32(!IS_INT8) + 7u * u32(IS_E5M2);
const LARGEST = f32(LARGEST_DIGITS << LARGEST_EXPONENT);
const NAN_BYTE = 0x7fu + u32(IS_INT8);

// From the bits of the largest magnitude, to those of the divisor.
fn divisor_of_block(largest: u32) -> u32 {
  let amax = wide(bitcast<f32>(max(largest, u.min_amax)), 0);
  let digits = (bitcast<u32>(amax.mantissa) << 8u) | SIGN;
  // Its last bit stands for all that follow.
  let quotient = 2u * (digits / LARGEST_DIGITS) + u32(digits % LARGEST_DIGITS != 0u);
  let leading = i32(firstLeadingBit(quotient));
  let field = leading + amax.exponent - i32(LARGEST_EXPONENT) + 94;
  let dropped = u32(min(leading - 23 - min(field, 0), 31));
  let kept = (quotient + (1u << (dropped - 1u)) - 1u + ((quotient >> dropped) & 1u)) >> dropped;
  var bits = kept + (u32(max(field, 0)) << 23u);
  if scales_TYPE != FLOAT32 { bits = select((bits + FRACTION) & INFINITY, LEAST_NORMAL / 2u, bits <= LEAST_NORMAL / 2u); }
  return select(bits, NAN, largest >= INFINITY);
}

#if !HAS_GIVEN_SCALE
fn write_scale(row: Place, block: u32, divisor: u32) {
  let at = scales_of(row) + i32(block) * u.block_stride;
#if HAS_BYTE_SCALES
  set_scales_byte(at, divisor >> 23u);
#else
  set_scales_word(at, divisor);
#endif
}
#endif

// Positive, and far from both ends of float32's range.
fn is_plain_divisor(divisor: u32) -> bool { return u32(exponent_of(divisor) + 60) < 120u; }

// Numbers that round to any of the formats just as IEEE's float32 quotients do. Every tie lies on a
// grid of 12 bits, so what counts is the nearest point of that grid, and on which side of it the
// float32 quotient falls, which the exact remainder tells.
fn quotients(magnitudes: vec4<u32>, divisor: f32) -> vec4<f32> {
  let inverse = 1.0 / divisor;
  let y = bitcast<vec4<f32>>(min(magnitudes, vec4(bitcast<u32>(LARGEST * divisor))));
  let near = upper_halves(bitcast<vec4<f32>>(bitcast<vec4<u32>>(y * inverse) + 0x800u));
  let head = upper_halves(vec4(divisor));
  let remainder = fma(-near, fence4(divisor - head), fence4(fma(-near, head, y)));
  let half_step = bitcast<vec4<f32>>(bitcast<vec4<u32>>(near) & vec4(INFINITY)) * fence(divisor * 0x1p-24f);
  return fence4(select(near, fma(remainder, vec4(1.5 * inverse), near), abs(remainder) > half_step));
}

fn joined(bytes: vec4<u32>) -> u32 { return (bytes.x + (bytes.y << 8u)) + ((bytes.z << 16u) + (bytes.w << 24u)); }

// Four values as one word, from a y without a NaN and a plain divisor.
fn quantized(y: vec4<f32>, divisor: u32) -> u32 {
  let bits = bitcast<vec4<u32>>(y);
  let magnitudes = quotients(bits & vec4(~SIGN), bitcast<f32>(divisor));
  // Beside `unit`, a float32 has just the format's resolution, and its low bits count those steps.
  if IS_INT8 {
    let unit = 12582912.0;
    let signed_values = bitcast<vec4<f32>>(bitcast<vec4<u32>>(magnitudes) | (bits & vec4(SIGN)));
    return joined(bitcast<vec4<u32>>(signed_values + unit) & vec4(0xffu));
  }
  let exponent = max(bitcast<vec4<u32>>(magnitudes) & vec4(INFINITY), vec4(LEAST_EXPONENT << 23u));
  let unit = exponent + ((23u - MANTISSA_BITS) << 23u);
  let steps = bitcast<vec4<u32>>(magnitudes + bitcast<vec4<f32>>(unit)) - unit;
  let below = (exponent >> vec4(23u - MANTISSA_BITS)) - (LEAST_EXPONENT << MANTISSA_BITS);
  return joined((steps + below) | ((bits >> vec4(24u)) & vec4(0x80u)));
}

// The same for any y and divisor.
fn quantized_carefully(y: vec4<f32>, divisor: u32) -> u32 {
  let size = divisor & ~SIGN;
  let by = wide(bitcast<f32>(size), 0);
  var lifted_y = vec4(0u);
  var nans = 0u;
  // The uniform keeps drivers from unrolling it.
  for (var i = u.zero; i < 4u; i++) {
    let own = magnitude_of(y[i]);
    let value = wide(y[i], 0);
    // As everywhere, 0 / 0 is 0.
    let is_itself = (own | size) == 0u;
    let moved_bits = bitcast<u32>(scaled(value.mantissa, value.exponent - by.exponent));
    lifted_y[i] = select(moved_bits, moved_bits & SIGN, size == INFINITY) ^ select(divisor & SIGN, 0u, is_itself);
    if max(own, size) > INFINITY || min(own, size) == INFINITY { nans |= 0xffu << (8u * i); }
  }
  let word = quantized(bitcast<vec4<f32>>(lifted_y), (bitcast<u32>(by.mantissa) & FRACTION) | bitcast<u32>(1.0f));
  return (word & ~nans) | ((NAN_BYTE * 0x01010101u) & nans);
}

// The bits of a magnitude of this type, as those of a float32.
fn exact_magnitude(bits: u32, dtype: i32) -> u32 {
  if dtype == FLOAT16 { return widened_magnitude(bits, FLOAT16); }
  return select(bits << 16u, bits, dtype == FLOAT32) & ~SIGN;
}
