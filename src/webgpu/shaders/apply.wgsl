// The store of every operator: a transform, then weight, bias and activation.

fn with_offset(weight: vec4<f32>) -> vec4<f32> {
#if HAS_OFFSET
  return fence4(fence4(weight + u.offset_head) + u.offset_tail);
#else
  return weight;
#endif
}

// An absent parameter is read too, from a spare buffer: a branch would make each load wait for the last.
fn parameter_in(word: u32, at: i32, dtype: i32, absent: f32) -> f32 {
  let given = select(element_in(word, at, X_TYPE), tamed(word), dtype == FLOAT32);
  return select(given, absent, dtype == ABSENT);
}

// Multiplying by 1 or adding -0 changes nothing, not even the sign of a zero.
fn weight_in(word: u32, at: i32) -> f32 { return parameter_in(word, at, u.types.tensors.z, 1.0); }

fn bias_in(word: u32, at: i32) -> f32 {
  return parameter_in(word, at, u.types.tensors.w, bitcast<f32>(SIGN | u.zero));
}

fn weight_at(at: i32) -> f32 { return weight_in(weight_word(word_of(at, u.types.tensors.z)), at); }

fn bias_at(at: i32) -> f32 { return bias_in(bias_word(word_of(at, u.types.tensors.w)), at); }

// In this form nothing overflows, and an argument that already has gives 0.
fn silu(given: vec4<f32>) -> vec4<f32> {
  let y = select(given, vec4(-200.0), given < vec4(-200.0));
  let small = exp(-abs(y));
  return max(y, y * small) * (1.0 / (1.0 + small));
}

#if IS_GIVEN
// The normalized value may overflow although a small weight brings it back.
fn normalize_carefully(distance: f32, gain: Wide, weight: f32, bias: f32) -> f32 {
  let rstd = wide(gain.mantissa, gain.exponent);
  let d = wide(distance, 0);
  let w = wide(weight, 0);
  let exponent = clamp(d.exponent + w.exponent + rstd.exponent, -1000, 1000);
  // So may the bias.
  let room = i32(exponent > 120);
  let product = fence(scaled(d.mantissa * w.mantissa * rstd.mantissa, exponent - room));
  return scaled(product + scaled(bias, -room), room);
}
#endif

fn moved(x: vec4<f32>, transform: Transform) -> vec4<f32> {
  return fence4(fma(x, vec4(transform.scale), vec4(-transform.pivot)));
}

// Then `moved` changes nothing.
fn is_unmoved(transform: Transform) -> bool {
  return (IS_GIVEN == 0u) & (transform.scale == 1.0) & (bitcast<u32>(transform.pivot) == 0u);
}

// d is x, `moved`. The result still lacks `poison_of(transform)`.
fn apply(d: vec4<f32>, transform: Transform, weight: vec4<f32>, bias: vec4<f32>) -> vec4<f32> {
  let factor = with_offset(weight);
  var y = fma(fma(d, vec4(transform.gain), vec4(transform.shift)), factor, bias);
#if IS_GIVEN
  let larger = max(abs(d.xy), abs(d.zw));
  if bitcast<u32>(max(larger.x, larger.y)) >= transform.least_extreme {
    for (var i = 0; i < 4; i++) {
      if magnitude_of(d[i]) >= transform.least_extreme {
        y[i] = normalize_carefully(d[i], transform.rstd, factor[i], bias[i]);
      }
    }
  }
#endif
#if HAS_SILU
  y = silu(y);
#endif
  return y;
}
