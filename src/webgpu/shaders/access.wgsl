// One tensor's way to its binding, which it may share with tensors that need a smaller unit.

fn $role_of(place: Place) -> i32 { return place.$lane; }

#if IS_UNBOUND
fn $role_word(i: i32) -> u32 { return 0u; }
fn $role_quad(i: i32) -> vec4<u32> { return vec4(0u); }
#if WRITES
fn set_$role_word(i: i32, word: u32) {}
fn set_$role_quad(i: i32, quad: vec4<u32>) {}
fn set_$role_half(i: i32, shift: u32, bits: u32) {}
fn set_$role_byte(at: i32, bits: u32) {}
#endif
#else

fn $role_word(i: i32) -> u32 {
#if HOLDS_QUADS
  return $buffer[i >> 2u][i & 3];
#else
#if IS_ATOMIC
  return atomicLoad(&$buffer[i]);
#else
  return $buffer[i];
#endif
#endif
}

#if TAKES_QUADS
fn $role_quad(i: i32) -> vec4<u32> {
#if HOLDS_QUADS
  return $buffer[i];
#else
  return vec4($role_word(4 * i), $role_word(4 * i + 1), $role_word(4 * i + 2), $role_word(4 * i + 3));
#endif
}
#endif

#if WRITES
#if HOLDS_QUADS
fn set_$role_quad(i: i32, quad: vec4<u32>) { $buffer[i] = quad; }
#else
fn set_$role_word(i: i32, word: u32) {
#if IS_ATOMIC
  atomicStore(&$buffer[i], word);
#else
  $buffer[i] = word;
#endif
}

fn set_$role_quad(i: i32, quad: vec4<u32>) {
#for k 4
  set_$role_word(4 * i + $k, quad[$k]);
#end
}
#endif
#endif

#if TAKES_HALVES
// Only this invocation changes this half, so the other may change in between.
fn set_$role_half(i: i32, shift: u32, bits: u32) {
  atomicAnd(&$buffer[i], ~(0xffffu << shift));
  atomicOr(&$buffer[i], bits << shift);
}

fn set_$role_byte(at: i32, bits: u32) {
  let shift = 8u * u32(at & 3);
  atomicAnd(&$buffer[at >> 2u], ~(0xffu << shift));
  atomicOr(&$buffer[at >> 2u], bits << shift);
}
#endif

#endif
