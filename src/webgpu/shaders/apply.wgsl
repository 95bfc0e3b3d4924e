// The store of every operator: a transform, then weight, bias and activation.

// Multiplying by 1 or adding -0 changes nothing, not even the sign of a zero.
fn absent_bias() -> f32 { return bitcast<f32>(SIGN | u.zero); }

fn with_offset(weight: vec4<f32>) -> vec4<f32> {
  if u.offset_head == 0.0 { return weight; }
  return fence4(fence4(weight + u.offset_head) + u.offset_tail);
}

// Without the offset.
fn weight_at(at: i32) -> f32 {
  let dtype = u.types.tensors.z;
  if dtype == ABSENT { return 1.0; }
  let word = weight_word(word_of(at, dtype));
  return select(element_in(word, at, X_TYPE), bitcast<f32>(word), dtype == FLOAT32);
}

fn bias_at(at: i32) -> f32 {
  let dtype = u.types.tensors.w;
  if dtype == ABSENT { return absent_bias(); }
  let word = bias_word(word_of(at, dtype));
  return select(element_in(word, at, X_TYPE), bitcast<f32>(word), dtype == FLOAT32);
}

fn silu(y: vec4<f32>) -> vec4<f32> {
  let bounded = select(y, vec4(-80.0), y < vec4(-80.0));
  return bounded / (1.0 + exp2(min(bounded, vec4(80.0)) * -1.442695041));
}

#if IS_GIVEN
// The normalized value may overflow although a small weight brings it back.
fn normalize_carefully(distance: f32, rstd: Wide, weight: f32, bias: f32) -> f32 {
  let d = wide(distance, 0);
  let w = wide(weight, 0);
  let exponent = clamp(d.exponent + w.exponent + rstd.exponent, -1000, 1000);
  // So may the bias.
  let room = i32(exponent > 120);
  let product = fence(scaled(d.mantissa * w.mantissa * rstd.mantissa, exponent - room));
  return scaled(product + scaled(bias, -room), room);
}
#endif

// The result still lacks `poison_of(transform)`.
fn apply(x: vec4<f32>, transform: Transform, weight: vec4<f32>, bias: vec4<f32>) -> vec4<f32> {
  let d = fence4(fma(x, vec4(transform.scale), vec4(-transform.pivot)));
  let factor = with_offset(weight);
  var y = fma(fma(d, vec4(transform.gain), vec4(transform.shift)), factor, bias);
#if IS_GIVEN
  if largest_of(bitcast<vec4<u32>>(d) & vec4(~SIGN)) >= transform.least_extreme {
    for (var i = 0; i < 4; i++) {
      if magnitude_of(d[i]) >= transform.least_extreme {
        y[i] = normalize_carefully(d[i], transform.rstd, factor[i], bias[i]);
      }
    }
  }
#else
  if u.has_silu != 0u { y = silu(y); }
#endif
  return y;
}
