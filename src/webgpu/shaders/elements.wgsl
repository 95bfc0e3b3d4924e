// Elements as they lie in 32-bit words.

const X_TYPE = i32(DTYPE);
const Y_TYPE = i32(Y_DTYPE);
const PER_WORD = 2u - IS_FLOAT32;
const Y_PER_WORD = 2u - Y_IS_FLOAT32;

// Or-ing it into a word makes each element a NaN, and always the same one.
const POISON = 0xffffffffu;

fn word_of(at: i32, dtype: i32) -> i32 { return select(at >> 1u, at, dtype == FLOAT32); }

// The bits of the element at `at`, from its word.
fn bits_in(word: u32, at: i32, dtype: i32) -> u32 {
  return select((word >> (16u * u32(at & 1))) & 0xffffu, word, dtype == FLOAT32);
}

fn widen_float16(bits: u32) -> f32 {
  let own = bits & 0x7fffu;
  let normal = (own << 13u) + select(0x38000000u, 0x70000000u, own >= 0x7c00u);
  let subnormal = bitcast<u32>(f32(i32(own)) * 0x1p-24f);
  return bitcast<f32>(((bits & 0x8000u) << 16u) | select(normal, subnormal, own < 0x400u));
}

fn widen_pair(word: u32, dtype: i32) -> vec2<f32> {
#if UNPACKS_SUBNORMALS
  if dtype == FLOAT16 { return unpack2x16float(word); }
#else
  if dtype == FLOAT16 { return vec2(widen_float16(word), widen_float16(word >> 16u)); }
#endif
  return bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u));
}

fn widen_words(words: vec2<u32>, dtype: i32) -> vec4<f32> {
  return vec4(widen_pair(words.x, dtype), widen_pair(words.y, dtype));
}

fn widen_pairs(words: vec2<u32>) -> vec4<f32> { return widen_words(words, X_TYPE); }

fn widen(bits: u32, dtype: i32) -> f32 {
  if dtype == FLOAT32 { return bitcast<f32>(bits); }
  return widen_pair(bits, dtype).x;
}

fn element_in(word: u32, at: i32, dtype: i32) -> f32 { return widen(bits_in(word, at, dtype), dtype); }

// The magnitude of the widened element, with no float operation on a NaN or an infinity. A subnormal
// one counts as the least normal number, so that the exponent alone tells it from zero.
fn widened_magnitude(bits: u32, dtype: i32) -> u32 {
  let own = bits & 0x7fffu;
  if dtype == FLOAT16 { return select(bitcast<u32>(widen(own, FLOAT16)), NAN, own >= 0x7c00u); }
  let magnitude = select(own << 16u, bits & ~SIGN, dtype == FLOAT32);
  return max(magnitude, select(LEAST_NORMAL, 0u, magnitude == 0u));
}

// Keeps a NaN's payload from carrying when a result that has it is rounded to bfloat16.
fn tamed(bits: u32) -> f32 {
  if Y_TYPE != BFLOAT16 { return bitcast<f32>(bits); }
  return bitcast<f32>(min(u32(min(i32(bits), i32(NAN))), SIGN | NAN));
}

fn tamed4(bits: vec4<u32>) -> vec4<f32> {
  return vec4(tamed(bits.x), tamed(bits.y), tamed(bits.z), tamed(bits.w));
}

// To nearest even, in the upper half. Float32 operands have been `tamed`, which leaves the NaN that
// NVIDIA's arithmetic makes, 0x7fffffff.
fn round_to_bfloat16(value: f32) -> u32 {
  let bits = u32(min(bitcast<i32>(value), i32(NAN)));
  return bits + 0x7fffu + ((bits >> 16u) & 1u);
}

fn round_to_float16(value: f32) -> u32 {
  let magnitude = magnitude_of(value);
  let normal = min((magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
  let subnormal = u32(round(bitcast<f32>(min(magnitude, 0x38800000u)) * 16777216.0));
  let finite = select(normal, subnormal, magnitude < 0x38800000u);
  return ((bitcast<u32>(value) >> 16u) & 0x8000u) | select(finite, 0x7e00u, magnitude > INFINITY);
}

fn narrow_pair(values: vec2<f32>, dtype: i32) -> u32 {
  if dtype == BFLOAT16 {
    return (round_to_bfloat16(values.x) >> 16u) | (round_to_bfloat16(values.y) & 0xffff0000u);
  }
#if PACKS_TO_NEAREST_EVEN
  return pack2x16float(values);
#else
  return round_to_float16(values.x) | (round_to_float16(values.y) << 16u);
#endif
}

fn narrow_pairs(values: vec4<f32>, dtype: i32) -> vec2<u32> {
  return vec2(narrow_pair(values.xy, dtype), narrow_pair(values.zw, dtype));
}

// The bits of each element, in a word of its own.
fn narrow_two(values: vec2<f32>, dtype: i32) -> vec2<u32> {
  if dtype == FLOAT32 { return bitcast<vec2<u32>>(values); }
  let word = narrow_pair(values, dtype);
  return vec2(word & 0xffffu, word >> 16u);
}

// A quad with these bits as its element `i`, and zeros elsewhere.
fn alone_in_quad(bits: u32, i: u32, per_word: u32) -> vec4<u32> {
  return select(vec4(0u), vec4(bits << (16u * (i % per_word))), vec4(0u, 1u, 2u, 3u) == vec4(i / per_word));
}

fn element_of_quad(quad: vec4<u32>, i: u32) -> f32 { return element_in(quad[i / PER_WORD], i32(i), X_TYPE); }

#if BINDS_X
fn read_x(at: i32) -> u32 { return bits_in(x_word(word_of(at, X_TYPE)), at, X_TYPE); }
#endif
