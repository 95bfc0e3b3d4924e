// A team takes one piece of one row. It holds the piece in registers or, if it WALKS, one round of it
// at a time, and then reads the earlier rounds again from cache.

#if SUMS

// Each element is shifted until its sign drops out.
fn held_magnitude() -> u32 {
  var largest = vec4(0u);
#for slot SLOTS
  largest = max(largest, held[$slot] << vec4(1u));
#if !IS_FLOAT32
  largest = max(largest, held[$slot] << vec4(17u));
#endif
#end
  return widened_magnitude(largest_of(largest) >> (16u * PER_WORD - 15u), X_TYPE);
}

fn extend_from(chains: Chains, start: u32, d: vec4<f32>) -> Chains {
#if LOADS_QUADS
  return extend(chains, d);
#else
  return extend(chains, select(vec4(0.0), d, vec4(0, 1, 2, 3) < vec4(i32(piece.length - start))));
#endif
}

fn held_sums(frame: Frame) -> Sums {
  var chains = Chains();
#for slot SLOTS
  if is_filled($slotu) {
    let start = start_of($slotu);
#if IS_FLOAT32
    chains = extend_from(chains, start, distances(bitcast<vec4<f32>>(held[$slot]), frame));
#else
    chains = extend_from(chains, start, distances(widen_pairs(held[$slot].xy), frame));
    chains = extend_from(chains, start + 4u, distances(widen_pairs(held[$slot].zw), frame));
#endif
  }
#end
  let total = total_of(chains);
  return Sums(total.x, total.y, held_magnitude());
}

fn own_sums(frames: Frames, is_first: bool) -> array<Sums, 1> {
#if WALKS
  var walk = Walk();
  for (var start = 0u; start < piece.length; start += round_length()) {
    start_round(start);
    load_round(is_first);
    walk = walk_on(walk, held_sums(frames[0]));
  }
  return array(sums_of(walk));
#else
  return array(held_sums(frames[0]));
#endif
}

#endif

#if STORES_PAIRS
fn store_piece(transform: Transform) {
  store_pairs(piece.row, piece.first, piece.length, piece.member, transform);
}
#endif

#if STORES_HELD
fn store_piece(transform: Transform) {
#if WALKS
  for (var rest = u.rounds - 1u; ; rest--) {
    store_round(transform);
    if rest == 0u { break; }
    start_round(piece.round_start - round_length());
    load_round(false);
  }
#else
  store_round(transform);
#endif
}
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
#if HAS_SUBGROUPS
        @builtin(subgroup_size) subgroup_size: u32,
#endif
        @builtin(local_invocation_index) invocation: u32) {
  var workgroup = workgroup_number(id, grid);
  if workgroup >= u.workgroups { return; }
#if IS_APPLY
  // What was summarized last may still be in cache.
  workgroup = u.workgroups - 1u - workgroup;
#endif
  let team_bits = firstTrailingBit(u.team);
  let number = workgroup * (WORKGROUP >> team_bits) + (invocation >> team_bits);
  // Rows vary fastest, so that they share each piece of weight and bias while it is in cache.
  var own_piece = 0u;
  if IS_WHOLE == 0u && u.pieces > 1u { own_piece = number / u.groups; }
  let row = number - own_piece * u.groups;
  let exists = row < u.groups && own_piece < u.pieces;
  piece.row = place_of_group(select(0u, row, exists));
  piece.first = select(0u, own_piece * u.piece_length, exists);
  piece.length = select(0u, min(u.piece_length, u.length - piece.first), exists);
  piece.invocation = invocation;
  piece.member = invocation & (u.team - 1u);
  let leads = exists && piece.member == 0u;
#if !WALKS
  start_round(0u);
  if SUMS != 0u || STORES_HELD != 0u { load_round(true); }
#endif

#if SUMS
#if HAS_SUBGROUPS
  let shuffled = min(u.team, min(subgroup_size, 64u));
#else
  let shuffled = 1u;
#endif
  let count = f32(max(piece.length, 1u));
  let summary = summarize(Team(invocation, 1u), shuffled, count)[0];
#if IS_SUMMARIZE
  if leads {
    set_partials_quad(piece.row.helpers.z + i32(own_piece) * u.partial_stride,
                      pack_partial(summary, piece.length));
  }
#else
#if !STORES_HELD
  // In place, a result may replace an element that another member has summed.
  storageBarrier();
#endif
  let transform = finish(piece.row, summary, count, leads);
#endif
#else
  let transform = find_transform(piece.row, leads && own_piece == 0u);
#endif
#if !IS_SUMMARIZE
#if QUANTIZES
  store_quantized(transform, shuffled);
#else
  if u.types.tensors.y != ABSENT { store_piece(transform); }
#endif
#endif
}
