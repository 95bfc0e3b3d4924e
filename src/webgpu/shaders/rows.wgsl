// A team holds one piece of one row in registers, in SLOTS quads of 16 bytes for each member. With
// IS_ALIGNED a quad is one access to any tensor; otherwise the layout may be anything.

const PER_QUAD = 4u * PER_WORD;

struct Piece {
  row: Place,
  first: u32,   // Its first element.
  length: u32,  // 0 for a spare team, which stays for the barriers.
  member: u32,
}

var<private> piece: Piece;
var<private> held: array<vec4<u32>, SLOTS>;

// The first element of the quad in a slot, counted from the piece's.
fn start_of(slot: u32) -> u32 { return (slot * u.team + piece.member) * PER_QUAD; }

#if IS_ALIGNED

// Each quad lies within a run of the innermost reduced axis, and there are at most two axes.
fn place_of_quad(slot: u32) -> Place {
  let element = piece.first + start_of(slot);
#if HAS_RUNS
  let run = element / size_of_axis(u.kept_rank);
  return advance(advance(piece.row, u.kept_rank + 1u, run), u.kept_rank,
                 element - run * size_of_axis(u.kept_rank));
#else
  return advance(piece.row, u.kept_rank, element);
#endif
}

fn quad_of(at: i32) -> i32 { return at >> (PER_WORD + 1u); }

#if ADDS
fn add_quads(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
#if IS_FLOAT32
  return bitcast<vec4<u32>>(bitcast<vec4<f32>>(a) + bitcast<vec4<f32>>(b));
#else
  return vec4(narrow_pairs(widen_pairs(a.xy) + widen_pairs(b.xy)),
              narrow_pairs(widen_pairs(a.zw) + widen_pairs(b.zw)));
#endif
}
#endif

fn load_piece() {
#if ADDS
#for slot SLOTS
  var residual$slot = vec4(0u);
  if start_of($slotu) < piece.length {
    let at = place_of_quad($slotu).helpers;
    held[$slot] = addend_quad(quad_of(at.x));
    residual$slot = residual_quad(quad_of(at.y));
  }
#end
#for slot SLOTS
  if start_of($slotu) < piece.length {
    held[$slot] = add_quads(held[$slot], residual$slot);
    set_x_quad(quad_of(place_of_quad($slotu).tensors.x), held[$slot]);
  }
#end
#else
#for slot SLOTS
  if start_of($slotu) < piece.length {
    held[$slot] = x_quad(quad_of(place_of_quad($slotu).tensors.x));
  }
#end
#endif
}

#else
#if SUMS

// Elements past the end are 0.
fn load_quad(start: u32) -> vec4<u32> {
  let count = min(piece.length - start, PER_QUAD);
  var quad = vec4(0u);
  if u.reduced_rank == 1u && u.axes[u.kept_rank].tensors.x == 1 {
    let at = piece.row.tensors.x + i32(piece.first + start);
    let last = word_of(at + i32(count) - 1, X_TYPE);
    let words = min(word_of(at, X_TYPE) + vec4(0, 1, 2, 3), vec4(last));
    quad = vec4(x_word(words.x), x_word(words.y), x_word(words.z), x_word(words.w));
#if IS_FLOAT32
    return select(vec4(0u), quad, vec4(0u, 1u, 2u, 3u) < vec4(count));
#else
    let shifted = (quad >> vec4(16u)) | (vec4(quad.yzw, x_word(last)) << vec4(16u));
    let mask = select(vec4(0u), vec4(0xffffu), vec4(0u, 2u, 4u, 6u) < vec4(count)) |
               select(vec4(0u), vec4(0xffff0000u), vec4(1u, 3u, 5u, 7u) < vec4(count));
    return select(quad, shifted, (at & 1) != 0) & mask;
#endif
  }
  for (var i = 0u; i < count; i++) {
    let bits = read_x(place_of_element(piece.row, piece.first + start + i).tensors.x);
    let is_own_word = vec4(0u, 1u, 2u, 3u) == vec4(i / PER_WORD);
    quad |= select(vec4(0u), vec4(bits << (16u * (i % PER_WORD))), is_own_word);
  }
  return quad;
}

fn load_piece() {
#for slot SLOTS
  if start_of($slotu) < piece.length { held[$slot] = load_quad(start_of($slotu)); }
#end
}

#endif
#endif

#if SUMS

// Each element is shifted until its sign drops out.
fn own_magnitude() -> u32 {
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
#if IS_ALIGNED
  return extend(chains, d);
#else
  return extend(chains, select(vec4(0.0), d, start + vec4(0u, 1u, 2u, 3u) < vec4(piece.length)));
#endif
}

fn own_sums(exponent: i32, pivot: f32) -> vec2<f32> {
  var chains = Chains();
#for slot SLOTS
  if start_of($slotu) < piece.length {
    let start = start_of($slotu);
#if IS_FLOAT32
    chains = extend_from(chains, start, distances(bitcast<vec4<f32>>(held[$slot]), exponent, pivot));
#else
    chains = extend_from(chains, start, distances(widen_pairs(held[$slot].xy), exponent, pivot));
    chains = extend_from(chains, start + 4u, distances(widen_pairs(held[$slot].zw), exponent, pivot));
#endif
  }
#end
  return total_of(chains);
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
  if u.pieces > 1u { own_piece = number / u.groups; }
  let row = number - own_piece * u.groups;
  let exists = row < u.groups && own_piece < u.pieces;
  piece.row = place_of_group(select(0u, row, exists));
  piece.first = own_piece * u.piece_length;
  piece.length = select(0u, min(u.piece_length, u.length - piece.first), exists);
  piece.member = invocation & (u.team - 1u);
  let leads = exists && piece.member == 0u;

#if SUMS
  load_piece();
#if HAS_SUBGROUPS
  let team = Team(invocation, 1u, min(u.team, min(subgroup_size, 64u)));
#else
  let team = Team(invocation, 1u, 1u);
#endif
  let count = f32(max(piece.length, 1u));
  let summary = summarize(team, own_magnitude(), count, u.centres != 0u);
#if IS_SUMMARIZE
  if leads {
    set_partials_quad(piece.row.helpers.z + i32(own_piece) * u.partial_stride,
                      pack_partial(summary, piece.length));
  }
#else
#if !IS_ALIGNED
  // In place, a result may replace an element that another member has summed.
  storageBarrier();
#endif
  store_piece(finish(piece.row, summary, count, leads));
#endif
#else
#if IS_ALIGNED
  load_piece();
#endif
  store_piece(find_transform(piece.row, leads && own_piece == 0u));
#endif
}
