// Writes the results of a piece of a row in any layout. It reads x again, from cache, so that each
// member can own whole words of y.

fn store_piece(transform: Transform) {
  if piece.length == 0u { return; }
  let early = (Y_PER_WORD - 1u) & u32(place_of_element(piece.row, piece.first).tensors.y);
  let last = i32(piece.length) - 1;
  let apart = i32(u.team * Y_PER_WORD);
  // Two words at a time: element numbers, of which some may lie outside the piece.
#if Y_IS_FLOAT32
  var numbers = i32(piece.member) + vec4(0, 1, 2, 3) * apart;
#else
  var numbers = i32(2u * piece.member - early) + vec4(0, 1, apart, apart + 1);
#endif
  for (; numbers.x <= last; numbers += vec4(4 * i32(u.team))) {
    let inside = clamp(numbers, vec4(0), vec4(last));
    var x: vec4<f32>;
    var weight: vec4<f32>;
    var bias: vec4<f32>;
    var to: vec4<i32>;
#for i 4
    {
      let element = piece.first + u32(inside[$i]);
#if HAS_RUNS
      let at = place_of_element(piece.row, element).tensors;
#else
      let at = advance(piece.row, 0u, element).tensors;
#endif
      x[$i] = widen(read_x(at.x), X_TYPE);
      weight[$i] = weight_at(at.z);
      bias[$i] = bias_at(at.w);
      to[$i] = at.y;
    }
#end
    let applied = apply(x, moved(x, transform), transform, weight, bias, Modulation());
    var y = applied.y;
    for (var i = select(0u, 4u, applied.is_plain); i < 4u; i++) {
      y[i] = apply_carefully(x[i], transform, weight[i], bias[i], Modulation());
    }
    write_two_y(to.xy, finished_two(y.xy, transform), numbers.x >= 0 && numbers.y <= last);
    if numbers.z <= last { write_two_y(to.zw, finished_two(y.zw, transform), numbers.w <= last); }
  }
}
