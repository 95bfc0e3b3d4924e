// Quantizes a y that lies in memory, as x, in any layout. A team takes a block: it finds the largest
// magnitude, and then reads the block again from cache, so that each member can own words of values.

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  let workgroup = workgroup_number(id, grid);
  if workgroup >= u.workgroups { return; }
  let team_bits = firstTrailingBit(u.team);
  let number = workgroup * (WORKGROUP >> team_bits) + (invocation >> team_bits);
  let member = invocation & (u.team - 1u);
  let exists = number / u.pieces < u.groups;
  let block = number % u.pieces;
  let row = place_of_group(select(0u, number / u.pieces, exists));
  let start = advance(row, 0u, block * u.block);
  let length = select(0u, min(u.block, u.length - block * u.block), exists);

#if HAS_GIVEN_SCALE
  let divisor = scales_word(scales_of(u.origin));
#else
  var largest = 0u;
  for (var i = member; i < length; i += u.team) {
    largest = max(largest, exact_magnitude(read_x(advance(start, 0u, i).tensors.x), X_TYPE));
  }
  let divisor = divisor_of_block(sum_across(Team(invocation, 1u), 1u, Sums(0.0, 0.0, largest), true).magnitude);
  if exists && member == 0u { write_scale(row, block, divisor); }
#endif

  let stride = values_of(u.axes[0]);
  let early = select(0, values_of(start) & 3, stride == 1);
  let last = i32(length) - 1;
  for (var first = i32(4u * member) - early; first <= last && last >= 0; first += i32(4u * u.team)) {
    let at = start.tensors.x + clamp(first + vec4(0, 1, 2, 3), vec4(0), vec4(last)) * u.axes[0].tensors.x;
    let y = vec4(widen(read_x(at.x), X_TYPE), widen(read_x(at.y), X_TYPE), widen(read_x(at.z), X_TYPE),
                 widen(read_x(at.w), X_TYPE));
    var word = 0u;
    if is_plain_divisor(divisor) & are_finite(y) {
      word = quantized(y, divisor);
    } else {
      word = quantized_carefully(y, divisor);
    }
    if stride == 1 && first >= 0 && first + 3 <= last {
      set_values_word((values_of(start) + first) >> 2u, word);
      continue;
    }
    for (var i = max(first, 0); i <= min(first + 3, last); i++) {
      set_values_byte(values_of(start) + i * stride, (word >> u32(8 * (i - first))) & 0xffu);
    }
  }
}
