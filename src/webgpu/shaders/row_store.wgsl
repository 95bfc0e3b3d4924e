// Writes the results of the quads that a team holds.

// For a quad of x, y has half a quad if it NARROWS, and two if it WIDENS.
struct Results {
  quad: vec4<u32>,
  second: vec4<u32>,
  are_plain: bool,
}

// Whether eight bfloat16 magnitudes are all from 2^-63 to 2^65. Adding 64 to such an exponent, and
// to no other, sets its top bit.
fn are_moderate(quad: vec4<u32>) -> bool {
  let raised = quad + 0x20002000u;
  return (raised.x & raised.y & raised.z & raised.w & 0x40004000u) == 0x40004000u;
}

// Implies `is_plain` for a quad, at a third of its cost. A zero is left to that.
fn is_clearly_plain(x: vec4<u32>, weight: vec4<u32>, transform: Transform) -> bool {
  if X_TYPE != BFLOAT16 || WEIGHT_FORM != QUADS || IS_GIVEN != 0u { return false; }
#if CENTRES
  return are_moderate(weight) & (HAS_OFFSET == 0u) & (transform.least_plain == 0u);
#else
  return are_moderate(weight) & are_moderate(x) & (transform.least_plain <= rank_above(-64));
#endif
}

// The results of a quad, before they are rotated or rounded.
struct Unrounded {
  low: vec4<f32>,
  high: vec4<f32>,
  are_plain: bool,
}

fn unrounded_of(slot: u32, transform: Transform) -> Unrounded {
  let spot = spot_of(slot);
  let run = spot.run.tensors;
  let weights = weight_words(run.z, spot.quad, u.types.tensors.z, WEIGHT_FORM);
  let biases = bias_words(run.w, spot.quad, u.types.tensors.w, BIAS_FORM);
  let weight = values_in(weights, weight_in(weights.low.x, run.z), WEIGHT_FORM);
  let bias = values_in(biases, bias_in(biases.low.x, run.w), BIAS_FORM);
  let x = widen_quad(held[slot]);
  var d = x;
  if !is_unmoved(transform) { d = Eight(moved(x.low, transform), moved(x.high, transform)); }
  var low = affine(d.low, transform, weight.low, bias.low);
  let high = affine(d.high, transform, weight.high, bias.high);
  var are_plain = is_clearly_plain(held[slot], weights.low, transform);
  if !are_plain {
    are_plain = is_plain(x.low, transform, weight.low, low) &
                ((PER_WORD == 1u) | is_plain(x.high, transform, weight.high, high));
  }
  var modulations = array<Modulation, 2>();
#present operand scale shift
  let $operands = $operand_eight(spot);
  modulations[0].$operand = $operands.low;
  modulations[1].$operand = $operands.high;
#end
  let first = modulate(Applied(low, are_plain), x.low, transform, weight.low, bias.low, modulations[0]);
  low = activated(first.y);
#if IS_FLOAT32
  return Unrounded(low, low, first.is_plain);
#else
  let second = modulate(Applied(high, first.is_plain), x.high, transform, weight.high, bias.high, modulations[1]);
  return Unrounded(low, activated(second.y), second.is_plain);
#endif
}

fn rounded(y: Unrounded, transform: Transform) -> Results {
  let poison = vec4(poison_of(transform));
#if Y_IS_FLOAT32
  let quad = bitcast<vec4<u32>>(y.low);
#else
  let quad = vec4(narrow_pairs(y.low, Y_TYPE), narrow_pairs(y.high, Y_TYPE));
#endif
  return Results(quad | poison, bitcast<vec4<u32>>(y.high) | poison, y.are_plain);
}

fn results_of(slot: u32, transform: Transform) -> Results { return rounded(unrounded_of(slot, transform), transform); }

fn with_element(results: Results, i: u32, y: f32, transform: Transform) -> Results {
  let bits = finished_two(vec2(y), transform).x;
  return Results(results.quad | alone_in_quad(bits, i, Y_PER_WORD), results.second | alone_in_quad(bits, i ^ 4u, 1u), false);
}

fn careful_results_of(slot: u32, x: vec4<u32>, transform: Transform) -> Results {
  let spot = spot_of(slot);
  var results = Results(vec4(0u), vec4(0u), false);
  // The uniform keeps drivers from unrolling it.
  for (var i = u.zero; i < PER_QUAD; i++) {
    let place = advance(spot.run, 0u, u32(spot.quad) * PER_QUAD + i);
    let y = apply_carefully(element_of_quad(x, i), transform, weight_at(place.tensors.z), bias_at(place.tensors.w),
                            modulation_at(place));
    results = with_element(results, i, y, transform);
  }
  return results;
}

// An index that is not constant would move `held` out of the registers.
fn held_in(slot: u32) -> vec4<u32> {
  var quad = vec4(0u);
#for slot SLOTS
  quad = select(quad, held[$slot], slot == $slotu);
#end
  return quad;
}

// Replaces x with a y that is no wider.
fn hold_results(transform: Transform) {
  var pending = 0u;
#for slot SLOTS
  if is_filled($slotu) {
    let results = results_of($slotu, transform);
    held[$slot] = select(held[$slot], results.quad, results.are_plain);
    pending |= select(1u << $slotu, 0u, results.are_plain);
  }
#end
  for (; pending != 0u; pending &= pending - 1u) {
    let own = firstTrailingBit(pending);
    let quad = careful_results_of(own, held_in(own), transform).quad;
#for slot SLOTS
    held[$slot] = select(held[$slot], quad, own == $slotu);
#end
  }
}

#if STORES_QUADS

fn store_results(slot: u32, results: Results) {
  let spot = spot_of(slot);
  let run = spot.run.tensors.y;
#if NARROWS
  set_y_word((run >> 1u) + 2 * spot.quad, results.quad.x);
  set_y_word((run >> 1u) + 2 * spot.quad + 1, results.quad.y);
#else
#if WIDENS
  set_y_quad((run >> 2u) + 2 * spot.quad, results.quad);
  set_y_quad((run >> 2u) + 2 * spot.quad + 1, results.second);
#else
  set_y_quad(quad_of(run) + spot.quad, results.quad);
#endif
#endif
}

#if !ROTATES
// Returns a bit for each slot that it has left out.
fn store_plain_slots(transform: Transform) -> u32 {
  var pending = 0u;
#for slot SLOTS
  if !is_filled($slotu) { return pending; }
  let results$slot = results_of($slotu, transform);
  if results$slot.are_plain { store_results($slotu, results$slot); }
  pending |= select(1u << $slotu, 0u, results$slot.are_plain);
#end
  return pending;
}

fn store_round(transform: Transform) {
  for (var pending = store_plain_slots(transform); pending != 0u; pending &= pending - 1u) {
    let slot = firstTrailingBit(pending);
    store_results(slot, careful_results_of(slot, x_quad(x_quad_of(slot)), transform));
  }
}
#endif

#else

// A contiguous y of x's type, at any address. Each slot's results change hands here, so that
// neighbours write neighbouring words.
var<workgroup> exchanged: array<u32, 4u * WORKGROUP>;

fn store_round(transform: Transform) {
  hold_results(transform);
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
    let results = held[$slot];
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
