// Finds out what WGSL leaves open. Each invocation tries the numbers round one float16 tie, and
// widens one float16.

// The words of y that it sets.
const PACK_ROUNDS_OTHERWISE = 0;
const UNPACK_FLUSHES = 1;
const SUBGROUPS_ARE_SCATTERED = 2;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>,
#if HAS_SUBGROUPS
        @builtin(subgroup_size) subgroup_size: u32,
#endif
        @builtin(local_invocation_index) invocation: u32) {
  let magnitude = id.x & 0x7fffu;
  let unit = power_of_two(max(i32(magnitude >> 10u), 1) - 25);
  let tie = (f32(select(0x400u, 0u, magnitude < 0x400u) | (magnitude & 0x3ffu)) + 0.5) * unit;
  let bits = select(bitcast<u32>(tie), NAN + 1u, magnitude == 0x7fffu) | ((id.x >> 15u) << 31u);
  for (var near = bits - 1u; near <= bits + 1u; near++) {
    let value = fence(bitcast<f32>(near));
    let packed = pack2x16float(vec2(value));
    let wanted = round_to_float16(value);
    let agrees = select(packed == wanted * 0x10001u, (packed & 0x7fffu) > 0x7c00u, magnitude == 0x7fffu);
    if !agrees { set_y_word(PACK_ROUNDS_OTHERWISE, 1u); }
  }
  let unpacked = bitcast<vec2<u32>>(unpack2x16float(id.x * 0x10001u));
  if magnitude < 0x7c00u && any(unpacked != vec2(bitcast<u32>(widen_float16(id.x)))) {
    set_y_word(UNPACK_FLUSHES, 1u);
  }
#if HAS_SUBGROUPS
  for (var distance = 1u; distance < subgroup_size; distance *= 2u) {
    if subgroupShuffleXor(invocation, distance) != (invocation ^ distance) || subgroup_size < 4u {
      set_y_word(SUBGROUPS_ARE_SCATTERED, 1u);
    }
  }
#endif
}
