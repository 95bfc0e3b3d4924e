// y = addend + residual, each times its factor, element by element; the residual may be absent. An
// invocation takes two neighbours, which then often make a whole word.

fn blended(at: vec4<i32>) -> u32 {
  let types = u.types.helpers;
  let bits = bits_in(addend_word(word_of(at.x, types.x)), at.x, types.x);
  if types.y == ABSENT && types.x == X_TYPE && u.factor == 1.0 { return bits; }
  var value = u.factor * widen(bits, types.x);
  if types.y != ABSENT {
    value += u.second_factor * element_in(residual_word(word_of(at.y, types.y)), at.y, types.y);
  }
  return narrow_two(vec2(tamed(bitcast<u32>(value)))).x;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  let number = 2u * (workgroup_number(id, grid) * WORKGROUP + invocation);
  if number >= u.groups { return; }
  let first = place_of_group(number);
  let second = place_of_group(min(number + 1u, u.groups - 1u));
  write_two_y(vec2(first.tensors.y, second.tensors.y),
              vec2(blended(first.helpers), blended(second.helpers)), number + 1u < u.groups);
}
