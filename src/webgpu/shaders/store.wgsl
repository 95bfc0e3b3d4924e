// Writes single elements of y, which may share their words with another invocation's.

#if !IS_PAIRED
fn write_y(at: i32, bits: u32) {
#if Y_IS_FLOAT32
  set_y_word(at, bits);
#else
  set_y_half(at >> 1u, 16u * u32(at & 1), bits);
#endif
}

// The second element is left out unless it `exists`.
fn write_two_y(at: vec2<i32>, bits: vec2<u32>, exists: bool) {
#if !Y_IS_FLOAT32
  if exists && at.y == (at.x | 1) && at.y != at.x {
    set_y_word(at.x >> 1u, bits.x | (bits.y << 16u));
    return;
  }
#endif
  write_y(at.x, bits.x);
  if exists { write_y(at.y, bits.y); }
}
#endif
