// The store of every operator: a transform, then weight, bias, scale, shift and activation.

fn with_offset(weight: vec4<f32>) -> vec4<f32> {
#if HAS_OFFSET
  return fence4(fence4(weight + u.offset_head) + u.offset_tail);
#else
  return weight;
#endif
}

// An absent parameter is read too, from a spare buffer: a branch would make each load wait for the last.
fn parameter_in(word: u32, at: i32, dtype: i32, absent: f32) -> f32 {
  let given = select(element_in(word, at, i32(PARAMETER_DTYPE)), tamed(word), dtype == FLOAT32);
  return select(given, absent, dtype == ABSENT);
}

// Multiplying by 1 or adding -0 changes nothing, not even the sign of a zero.
fn weight_in(word: u32, at: i32) -> f32 { return parameter_in(word, at, u.types.tensors.z, 1.0); }

fn bias_in(word: u32, at: i32) -> f32 {
  return parameter_in(word, at, u.types.tensors.w, bitcast<f32>(SIGN | u.zero));
}

fn weight_at(at: i32) -> f32 { return weight_in(weight_word(word_of(at, u.types.tensors.z)), at); }

fn bias_at(at: i32) -> f32 { return bias_in(bias_word(word_of(at, u.types.tensors.w)), at); }

fn moved(x: vec4<f32>, transform: Transform) -> vec4<f32> {
  return fence4(fma(x, vec4(transform.scale), vec4(-transform.pivot)));
}

// Then `moved` changes nothing.
fn is_unmoved(transform: Transform) -> bool {
  return (IS_GIVEN == 0u) & (transform.scale == 1.0) & (bitcast<u32>(transform.pivot) == 0u);
}

fn affine(d: vec4<f32>, transform: Transform, weight: vec4<f32>, bias: vec4<f32>) -> vec4<f32> {
  return fma(fma(d, vec4(transform.gain), vec4(transform.shift)), with_offset(weight), bias);
}

fn activated(y: vec4<f32>) -> vec4<f32> {
#if ACTIVATION
  return activated_by(y, ACTIVATION);
#else
  return y;
#endif
}

// The elements of the scale and the shift, before their offsets and activations.
struct Modulation {
  scale: vec4<f32>,
  shift: vec4<f32>,
}

fn modulation_at(place: Place) -> Modulation {
  var modulation = Modulation();
#present operand scale shift
  modulation.$operand = vec4($operand_at($operand_of(place)));
#end
  return modulation;
}

// Whether `affine` can have lost nothing to an overflow or to a subnormal number.
fn is_plain(x: vec4<f32>, transform: Transform, weight: vec4<f32>, y: vec4<f32>) -> bool {
  // No float16 is small enough as x, nor as a result unless the statistics are given.
  if X_TYPE == FLOAT16 && Y_TYPE == FLOAT16 && IS_GIVEN == 0u { return transform.least_plain <= rank_above(-24); }
  // A subnormal bias matters only beside a tiny weight, and an ordinary offset swamps one.
  let has_plain_weight = (HAS_OFFSET != 0u) | (least_rank(bitcast<vec4<u32>>(weight)) >= rank_above(-100));
#if CENTRES
  return has_plain_weight & (transform.least_plain == 0u) & are_finite(y);
#else
  return has_plain_weight & (least_rank(bitcast<vec4<u32>>(x)) >= transform.least_plain);
#endif
}

// Unless it is plain, each element must go through `apply_carefully` instead. Kernels leave that
// to one loop after their unrolled code, where it costs the usual case neither time nor registers.
struct Applied {
  y: vec4<f32>,
  is_plain: bool,
}

// Takes n, the result of `affine`, through the scale and the shift.
fn modulate(n: Applied, x: vec4<f32>, transform: Transform, weight: vec4<f32>, bias: vec4<f32>,
            modulation: Modulation) -> Applied {
#if MODULATES
  var is_plain = n.is_plain;
#if scale
  // A scale may magnify what n has lost, so neither of n's factors may be tiny.
  is_plain &= is_plain_scale(modulation.scale) & are_above(with_offset(weight), -60);
#if CENTRES
  is_plain &= are_above(bias, -100);
#else
  is_plain &= least_rank(bitcast<vec4<u32>>(x)) >= min(transform.least_plain, rank_above(62)) + (65u << 24u);
#endif
  let factor = scale_values(modulation.scale);
#else
  let factor = vec4(1.0);
#endif
#if shift
  is_plain &= shift_OFFSETS == 0u || u.shift_offset.exponent == 0;
  let z = fence4(fma(fence4(n.y), factor, shift_values(modulation.shift)));
#else
  let z = fence4(fence4(n.y) * factor);
#endif
  return Applied(z, is_plain & are_finite(z));
#else
  return n;
#endif
}

// d is x, `moved`. The result still lacks `poison_of(transform)`.
fn apply(x: vec4<f32>, d: vec4<f32>, transform: Transform, weight: vec4<f32>, bias: vec4<f32>,
         modulation: Modulation) -> Applied {
  let n = affine(d, transform, weight, bias);
  let z = modulate(Applied(n, is_plain(x, transform, weight, n)), x, transform, weight, bias, modulation);
  return Applied(activated(z.y), z.is_plain);
}

// `moved` and `affine`, with exponents kept apart so that nothing overflows or underflows on the way.
fn affine_wide(x: f32, transform: Transform, weight: f32, bias: f32) -> Wide {
  let gain = wide(transform.gain, transform.exponent);
  var factor = wide(weight, 0);
#if HAS_OFFSET
  factor = add_wide(add_wide(factor, wide(u.offset_head, u.offset_exponent)),
                    wide(u.offset_tail, u.offset_exponent));
#endif
  let scaled_x = wide(x, exponent_of(bitcast<u32>(transform.scale)));
#if CENTRES
  let pivot = wide(transform.pivot, 0);
  let d = subtract_wide(scaled_x, pivot);
  let normalized = add_wide(multiply_wide(d, gain), wide(transform.shift, transform.exponent));
  return add_wide(multiply_wide(normalized, factor), wide(bias, 0));
#else
  return multiply_wide(multiply_wide(scaled_x, gain), factor);
#endif
}

// A plain element keeps its bits, since which others share its quad depends on the row's address.
fn apply_carefully(x: f32, transform: Transform, weight: f32, bias: f32, modulation: Modulation) -> f32 {
  let n = affine(moved(vec4(x), transform), transform, vec4(weight), vec4(bias));
  let is_plain_n = is_plain(vec4(x), transform, vec4(weight), vec4(n.x, 0.0, 0.0, 0.0));
  let z = modulate(Applied(n, is_plain_n), vec4(x), transform, vec4(weight), vec4(bias), modulation);
  var y = z.y.x;
  if !z.is_plain {
    var exact = affine_wide(x, transform, weight, bias);
#if scale
    exact = multiply_wide(exact, scale_wide(modulation.scale.x));
#endif
#if shift
    exact = add_wide(exact, shift_wide(modulation.shift.x));
#endif
    y = tamed(bits_of(exact));
  }
  return activated(vec4(y)).x;
}

// Two results as elements of y, each in a word of its own.
fn finished_two(y: vec2<f32>, transform: Transform) -> vec2<u32> {
  return narrow_two(y, Y_TYPE) | vec2(poison_of(transform) >> (16u * (Y_PER_WORD - 1u)));
}
