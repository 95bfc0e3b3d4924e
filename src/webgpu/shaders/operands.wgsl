// The operands beside a norm, each of which is activation(array + offset), and the rotation's tables.

#present role x_scale scale shift cos sin
fn $role_at(at: i32) -> f32 { return element_in($role_word(word_of(at, $role_TYPE)), at, $role_TYPE); }
#end

// Where an activation is linear it is given a moderate number, and the exponent is kept apart.
fn activated_wide(value: Wide, kind: u32) -> Wide {
#if ACTIVATES
  if kind == 0u { return value; }
  var apart = min(value.exponent + 60, 0);
#present name relu leaky_relu
  if kind == $name { apart = value.exponent; }
#end
#if sigmoid
  if kind == sigmoid { apart = 0; }
#endif
  return wide(activated_by(vec4(scaled(value.mantissa, value.exponent - apart)), kind).x, apart);
#else
  return value;
#endif
}

#present role x_scale scale shift
fn $role_values(elements: vec4<f32>) -> vec4<f32> {
  var values = elements;
  if $role_OFFSETS != 0u { values = fence4(fence4(values + u.$role_offset.head) + u.$role_offset.tail); }
#if ACTIVATES
  if $role_ACTIVATION != 0u { values = fence4(activated_by(values, $role_ACTIVATION)); }
#endif
  return values;
}

// Whether those values, as factors, can have lost nothing to a subnormal number.
fn is_plain_$role(elements: vec4<f32>) -> bool {
  if $role_OFFSETS != 0u { return u.$role_offset.exponent == 0; }
  return $role_TYPE == FLOAT16 || are_above(elements, -60);
}

fn $role_wide(element: f32) -> Wide {
  var value = wide(element, 0);
  if $role_OFFSETS != 0u {
    let offset = u.$role_offset;
    // Unrolled, this takes SwiftShader minutes to compile.
    for (var i = u.zero; i < 2u; i++) {
      value = add_wide(value, wide(select(offset.head, offset.tail, i == 1u), offset.exponent));
    }
  }
  return activated_wide(value, $role_ACTIVATION);
}
#end

#if x_scale
struct ScaledSums {
  sums: vec4<f32>,
  are_plain: bool,
}

// x * x_scale + residual, from x_scale's elements.
fn scaled_sums(x: vec4<f32>, elements: vec4<f32>, residual: vec4<f32>) -> ScaledSums {
  let sums = fence4(fma(x, x_scale_values(elements), residual));
  return ScaledSums(sums, are_finite(sums) & is_plain_x_scale(elements) & are_above(x, -40) & are_above(residual, -100));
}

fn scaled_sum_carefully(x: f32, element: f32, residual: f32) -> f32 {
  let plain = scaled_sums(vec4(x), vec4(element), vec4(residual));
  if plain.are_plain { return plain.sums.x; }
  let bits = bits_of(add_wide(multiply_wide(wide(x, 0), x_scale_wide(element)), wide(residual, 0)));
  // A NaN's payload could carry when it is rounded.
  return bitcast<f32>(select(bits, NAN | u.zero, (bits & ~SIGN) > INFINITY));
}
#endif
