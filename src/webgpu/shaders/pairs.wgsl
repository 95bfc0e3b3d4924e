// The results of a group in any layout, two at a time: those that a rotation joins, or else
// neighbours. One invocation reads and writes both, since y may replace x.

#if ROTATES

// Where the row's entries start in cos and in sin.
var<private> entries: vec2<i32>;

// Finds those, and makes the row NaN if its position is outside the tables.
fn positioned(row: Place, transform: Transform) -> Transform {
  entries = vec2(cos_of(row), sin_of(row));
  var own = transform;
#if positions
  let at = positions_of(row);
  var words = vec2(positions_word(select(at, 2 * at, positions_TYPE == INT64)), 0u);
  if positions_TYPE == INT64 { words.y = positions_word(2 * at + 1); }
  let is_inside = (words.x < u.positions) & (words.y == 0u);
  entries += select(0, i32(words.x), is_inside) * u.position_strides;
  own.scale = select(0.0, own.scale, is_inside);
#endif
  return own;
}

// The sine is negated for the first of a pair.
fn turned(own: vec4<f32>, other: vec4<f32>, cosine: vec4<f32>, sine: vec4<f32>) -> vec4<f32> {
  return fence4(fma(fence4(own), cosine, fence4(fence4(other) * sine)));
}

// Whether their products with the tables can lose nothing that matters to a subnormal number.
fn turn_plainly(values: vec4<f32>) -> bool { return are_above(values, -80); }

fn turned_carefully(own: f32, other: f32, cosine: f32, sine: f32) -> f32 {
  let plain = turned(vec4(own), vec4(other), vec4(cosine), vec4(sine)).x;
  if (magnitude_of(plain) < INFINITY) & turn_plainly(vec4(own, other, 0.0, 0.0)) { return plain; }
  return tamed(bits_of(add_wide(multiply_wide(wide(own, 0), wide(cosine, 0)),
                                multiply_wide(wide(other, 0), wide(sine, 0)))));
}

#endif

// The elements of a pair. Those beyond the rotated width are neighbours.
fn elements_of_pair(pair: u32) -> vec2<u32> {
  if INTERLEAVES == 0u && pair < u.pairs { return pair + vec2(0u, u.pairs); }
  return 2u * pair + vec2(0u, 1u);
}

fn unturned_at(place: Place, transform: Transform) -> f32 {
#if SCALES_X
  // The epilogue is given x̂ itself, with its exponent apart if that is extreme.
  let normalized = normalized_at(place);
  let apart = select(normalized.exponent, 0, abs(normalized.exponent) < 60 || is_zero(normalized));
  let x = scaled(normalized.mantissa, normalized.exponent - apart);
  let own = transform_of(1.0, 0.0, 1.0, 0.0, apart);
#else
  let x = widen(read_x(place.tensors.x), X_TYPE);
  let own = transform;
#endif
  return apply_carefully(x, own, weight_at(place.tensors.z), bias_at(place.tensors.w), modulation_at(place));
}

fn results_of_pair(row: Place, pair: u32, elements: vec2<u32>, transform: Transform) -> vec2<f32> {
  var y = vec2(0.0);
  // The uniform keeps drivers from unrolling it.
  for (var i = u.zero; i < 2u; i++) {
    y = vec2(y.y, unturned_at(place_of_element(row, select(elements.x, elements.y, i == 1u)), transform));
  }
#if ROTATES
  if pair < u.pairs {
    let at = entries + i32(pair) * u.pair_strides;
    let cosine = cos_at(at.x);
    let sine = sin_at(at.y);
    y = vec2(turned_carefully(y.x, y.y, cosine, -sine), turned_carefully(y.y, y.x, cosine, sine));
  }
#endif
  return y;
}

#if STORES_PAIRS
// A team writes the piece of `length` elements from `first`, which is even.
fn store_pairs(row: Place, first: u32, length: u32, member: u32, given: Transform) {
  if length == 0u { return; }
#if ROTATES
  let transform = positioned(row, given);
  let early = 0u;
  let last = u.length - 1u;
#else
  let transform = given;
  // Then neighbours share a word of y.
  let early = (Y_PER_WORD - 1u) & u32(place_of_element(row, first).tensors.y);
  let last = first + length - 1u;
#endif
  for (var pair = first / 2u + member; 2u * pair < first + length + early; pair += u.team) {
    let wanted = max(elements_of_pair(pair), vec2(select(0u, first + 1u, early != 0u))) - early;
    let elements = min(wanted, vec2(last));
    let bits = finished_two(results_of_pair(row, pair, elements, transform), transform);
    let to = vec2(place_of_element(row, elements.x).tensors.y, place_of_element(row, elements.y).tensors.y);
    write_two_y(to, bits, elements.y != elements.x);
  }
}
#endif
