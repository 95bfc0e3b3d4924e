// Writes the results of the quads that a team holds.

// How a weight or a bias lies along a row.
const CONSTANT = 0u;    // The same throughout a run, or absent.
const QUADS = 1u;
const WIDE_QUADS = 2u;  // Float32, beside a 16-bit x.

struct Words {
  low: vec4<u32>,
  high: vec4<u32>,
}

// The values for a quad of x, of which float32 has only the first four.
struct Eight {
  low: vec4<f32>,
  high: vec4<f32>,
}

#each parameter weight bias
fn $parameter_words(run: i32, quad: i32, dtype: i32, form: u32) -> Words {
  if form == CONSTANT { return Words(vec4($parameter_word(word_of(run, dtype))), vec4(0u)); }
  if form == QUADS { return Words($parameter_quad(quad_of(run) + quad), vec4(0u)); }
  let low = (run >> 2u) + 2 * quad;
  return Words($parameter_quad(low), $parameter_quad(low + 1));
}
#end

fn widen_quad(quad: vec4<u32>) -> Eight {
  if PER_WORD == 1u { return Eight(bitcast<vec4<f32>>(quad), vec4(0.0)); }
  return Eight(widen_pairs(quad.xy), widen_pairs(quad.zw));
}

fn values_in(words: Words, constant: f32, form: u32) -> Eight {
  if form == CONSTANT { return Eight(vec4(constant), vec4(constant)); }
  if form == QUADS { return widen_quad(words.low); }
  return Eight(tamed4(words.low), tamed4(words.high));
}

fn results_of(slot: u32, transform: Transform) -> vec4<u32> {
  let spot = spot_of(slot);
  let run = spot.run.tensors;
  let weights = weight_words(run.z, spot.quad, u.types.tensors.z, WEIGHT_FORM);
  let biases = bias_words(run.w, spot.quad, u.types.tensors.w, BIAS_FORM);
  let weight = values_in(weights, weight_in(weights.low.x, run.z), WEIGHT_FORM);
  let bias = values_in(biases, bias_in(biases.low.x, run.w), BIAS_FORM);
  var d = widen_quad(held[slot]);
  if !is_unmoved(transform) { d = Eight(moved(d.low, transform), moved(d.high, transform)); }
#if IS_FLOAT32
  let quad = bitcast<vec4<u32>>(apply(d.low, transform, weight.low, bias.low));
#else
  let quad = vec4(narrow_pairs(apply(d.low, transform, weight.low, bias.low)),
                  narrow_pairs(apply(d.high, transform, weight.high, bias.high)));
#endif
  return quad | vec4(poison_of(transform));
}

#if STORES_QUADS

fn store_round(transform: Transform) {
#for slot SLOTS
  if !is_filled($slotu) { return; }
  let spot$slot = spot_of($slotu);
  set_y_quad(quad_of(spot$slot.run.tensors.y) + spot$slot.quad, results_of($slotu, transform));
#end
}

#else

// A contiguous y at any address. Each slot's results change hands here, so that neighbours write
// neighbouring words.
var<workgroup> exchanged: array<u32, 4u * WORKGROUP>;

fn store_round(transform: Transform) {
  let first = piece.row.tensors.y + i32(piece.first + piece.round_start);
  let count = min(piece.length - piece.round_start, round_length());
  let own = 4u * (piece.invocation - piece.member);
  let words = 4u * u.team;
  // Whether the first element is the second of its word.
  let late = u32(first) & (PER_WORD - 1u);
  // The words of y that hold only this round's elements, counted from the first's.
  let whole_words = (max(count, late) - late) / PER_WORD;
  var carried = 0u;
#for slot SLOTS
  if $slotu * words * PER_WORD >= u.length { return; }
  {
    var results = vec4(0u);
    if is_filled($slotu) { results = results_of($slotu, transform); }
    workgroupBarrier();
#for k 4
    exchanged[4u * (piece.invocation % WORKGROUP) + $ku] = results[$k];
#end
    workgroupBarrier();
#for k 4
    {
      let i = piece.member + $ku * u.team;
      let number = $slotu * words + i;
      var word = exchanged[own + i];
#if !IS_FLOAT32
      let before = select(exchanged[own + max(i, 1u) - 1u], carried, $ku == 0u && i == 0u);
      word = select(word, (before >> 16u) | (word << 16u), late != 0u);
#endif
      if number - late < whole_words { set_y_word(word_of(first, X_TYPE) + i32(number), word); }
    }
#end
#if !IS_FLOAT32
    carried = exchanged[own + words - 1u];
    if $slotu == 0u && piece.member == 0u && count != 0u && late != 0u { write_y(first, results.x & 0xffffu); }
    let last = ((count - 1u) >> 1u) - $slotu * words;
    if (last < words) & (piece.member == 0u) & (((count + late) & 1u) != 0u) {
      write_y(first + i32(count) - 1, bits_in(exchanged[own + last], i32(late), X_TYPE));
    }
#endif
  }
#end
}

#endif
