// Writes the results of a piece of a row.

#if IS_ALIGNED

// The values for a quad of x, of which float32 has only the first four.
struct Eight {
  low: vec4<f32>,
  high: vec4<f32>,
}

// Each is constant along a run, or lies in quads.
#each parameter weight bias
fn $parameter_for_quad(at: i32, stride: i32, dtype: i32) -> Eight {
  if stride == 0 {
    let value = vec4($parameter_at(at));
    return Eight(value, value);
  }
#if !IS_FLOAT32
  if dtype != FLOAT32 {
    let quad = $parameter_quad(at >> 3u);
    return Eight(widen_pairs(quad.xy), widen_pairs(quad.zw));
  }
#endif
  return Eight(bitcast<vec4<f32>>($parameter_quad(at >> 2u)),
               bitcast<vec4<f32>>($parameter_quad((at >> 2u) + i32(PER_WORD) - 1)));
}
#end

fn results_of(x: vec4<u32>, at: vec4<i32>, transform: Transform) -> vec4<u32> {
  let stride = u.axes[u.kept_rank].tensors;
  let weight = weight_for_quad(at.z, stride.z, u.types.tensors.z);
  let bias = bias_for_quad(at.w, stride.w, u.types.tensors.w);
#if IS_FLOAT32
  let quad = bitcast<vec4<u32>>(apply(bitcast<vec4<f32>>(x), transform, weight.low, bias.low));
#else
  let quad = vec4(narrow_pairs(apply(widen_pairs(x.xy), transform, weight.low, bias.low)),
                  narrow_pairs(apply(widen_pairs(x.zw), transform, weight.high, bias.high)));
#endif
  return quad | vec4(poison_of(transform));
}

fn store_piece(transform: Transform) {
  if u.types.tensors.y == ABSENT { return; }
#for slot SLOTS
  if start_of($slotu) < piece.length {
    let at = place_of_quad($slotu).tensors;
    set_y_quad(quad_of(at.y), results_of(held[$slot], at, transform));
  }
#end
}

#else

// Reads x again, from cache, so that each member can own whole words of y.
fn store_piece(transform: Transform) {
  if u.types.tensors.y == ABSENT || piece.length == 0u { return; }
  let early = (PER_WORD - 1u) & u32(place_of_element(piece.row, piece.first).tensors.y);
  let last = i32(piece.length) - 1;
  let apart = i32(u.team * PER_WORD);
  // Two words at a time: element numbers, of which some may lie outside the piece.
#if IS_FLOAT32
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
      let at = advance(piece.row, u.kept_rank, element).tensors;
#endif
      x[$i] = widen(read_x(at.x), X_TYPE);
      weight[$i] = weight_at(at.z);
      bias[$i] = bias_at(at.w);
      to[$i] = at.y;
    }
#end
    let y = apply(x, transform, weight, bias);
    let poison = vec2(poison_of(transform) >> (16u * (PER_WORD - 1u)));
    write_two_y(to.xy, narrow_two(y.xy) | poison, numbers.x >= 0 && numbers.y <= last);
    if numbers.z <= last { write_two_y(to.zw, narrow_two(y.zw) | poison, numbers.w <= last); }
  }
}

#endif
