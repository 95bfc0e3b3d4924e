// y = addend + residual, each times its factor, element by element; the residual may be absent. An
// invocation takes two neighbours, which then often make a whole word.

fn blended(place: Place) -> u32 {
  let at = place.helpers;
  let types = u.types.helpers;
  let bits = bits_in(addend_word(word_of(at.x, types.x)), at.x, types.x);
#if !HAS_FACTORS
  if types.y == ABSENT && types.x == X_TYPE { return bits; }
#endif
  var value = widen(bits, types.x);
  var residual = bitcast<f32>(SIGN | u.zero);
  if types.y != ABSENT { residual = element_in(residual_word(word_of(at.y, types.y)), at.y, types.y); }
#if HAS_FACTORS
  let first = multiply_wide(wide(value, 0), Wide(u.factor_mantissa, u.factor_exponent));
  let second = multiply_wide(wide(residual, 0), Wide(u.second_mantissa, u.second_exponent));
  value = bitcast<f32>(bits_of(add_wide(first, second)));
#else
#if x_scale
  value = scaled_sum_carefully(value, x_scale_at(x_scale_of(place)), residual);
#else
  value = add_two(value, residual);
#endif
#endif
  return narrow_two(vec2(tamed(bitcast<u32>(value))), Y_TYPE).x;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  let number = 2u * (workgroup_number(id, grid) * WORKGROUP + invocation);
  if number >= u.groups { return; }
  let first = place_of_group(number);
  let second = place_of_group(min(number + 1u, u.groups - 1u));
  write_two_y(vec2(first.tensors.y, second.tensors.y),
              vec2(blended(first), blended(second)), number + 1u < u.groups);
}
