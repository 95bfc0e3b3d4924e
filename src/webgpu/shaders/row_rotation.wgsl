// Rotates and writes the quads that a team holds. A quad's partner is PARTNER slots further on in the
// same invocation or, if the rotation INTERLEAVES, the quad itself.

#each table cos sin
// Four entries, from a multiple of four.
fn $table_four(at: i32) -> vec4<f32> {
  if $table_TYPE == FLOAT32 { return bitcast<vec4<f32>>($table_quad(at >> 2u)); }
  return widen_words(vec2($table_word(at >> 1u), $table_word((at >> 1u) + 1)), $table_TYPE);
}
#end

fn turn_neighbours(y: vec4<f32>, cosines: vec2<f32>, sines: vec2<f32>) -> vec4<f32> {
  return turned(y, y.yxwz, cosines.xxyy, vec4(-sines.x, sines.x, -sines.y, sines.y));
}

fn checked(low: vec4<f32>, high: vec4<f32>, are_plain: bool) -> Unrounded {
  return Unrounded(low, high, are_plain & are_finite(abs(low) + abs(high)));
}

fn unturned_of(slot: u32, transform: Transform) -> Unrounded {
  let y = unrounded_of(slot, transform);
  return Unrounded(y.low, y.high, y.are_plain & turn_plainly(y.low) & turn_plainly(y.high));
}

// These return false, and store nothing, if the slot needs care.
fn store_lone_slot(slot: u32, transform: Transform) -> bool {
  var y = unturned_of(slot, transform);
#if INTERLEAVES
  let pair = start_of(slot) / 2u;
  if pair < u.pairs {
    let cosines = cos_four(entries.x + i32(pair & ~3u));
    let sines = sin_four(entries.y + i32(pair & ~3u));
    let low = turn_neighbours(y.low, cosines.xy, sines.xy);
    let high = turn_neighbours(y.high, cosines.zw, sines.zw);
#if IS_FLOAT32
    let own = select(low, high, (pair & 2u) != 0u);
    y = checked(own, own, y.are_plain);
#else
    y = checked(low, high, y.are_plain);
#endif
  }
#endif
  if y.are_plain { store_results(slot, rounded(y, transform)); }
  return y.are_plain;
}

fn store_partners(slot: u32, transform: Transform) -> bool {
  let a = unturned_of(slot, transform);
  let b = unturned_of(slot + PARTNER, transform);
  let low = entries + i32(start_of(slot));
  let high = low + i32(PER_QUAD - 4u);
  let cosines = Eight(cos_four(low.x), cos_four(high.x));
  let sines = Eight(sin_four(low.y), sin_four(high.y));
  let first = checked(turned(a.low, b.low, cosines.low, -sines.low),
                      turned(a.high, b.high, cosines.high, -sines.high), a.are_plain & b.are_plain);
  let second = checked(turned(b.low, a.low, cosines.low, sines.low),
                       turned(b.high, a.high, cosines.high, sines.high), first.are_plain);
  if second.are_plain {
    store_results(slot, rounded(first, transform));
    store_results(slot + PARTNER, rounded(second, transform));
  }
  return second.are_plain;
}

fn store_slot_carefully(slot: u32, transform: Transform) {
  let has_partner = slot < PARTNER;
  var own = Results();
  var partner = Results();
  for (var i = u.zero; i < PER_QUAD; i += select(2u, 1u, has_partner)) {
    let pair = (start_of(slot) + i) >> u32(!has_partner);
    let y = results_of_pair(piece.row, pair, elements_of_pair(pair), transform);
    own = with_element(own, i, y.x, transform);
    if has_partner {
      partner = with_element(partner, i, y.y, transform);
    } else {
      own = with_element(own, i + 1u, y.y, transform);
    }
  }
  store_results(slot, own);
  if has_partner { store_results(slot + PARTNER, partner); }
}

fn store_round(given: Transform) {
  if piece.length == 0u { return; }
  let transform = positioned(piece.row, given);
  var pending = 0u;
#for slot PARTNER
  pending |= select(1u << $slotu, 0u, store_partners($slotu, transform));
#end
#for lone LONE_SLOTS
  if is_filled(2u * PARTNER + $loneu) {
    pending |= select(1u << (2u * PARTNER + $loneu), 0u, store_lone_slot(2u * PARTNER + $loneu, transform));
  }
#end
  for (; pending != 0u; pending &= pending - 1u) { store_slot_carefully(firstTrailingBit(pending), transform); }
}
