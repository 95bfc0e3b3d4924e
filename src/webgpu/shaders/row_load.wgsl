// A member's share of one round of a piece of a row: SLOTS quads of 16 bytes, held in registers.

const PER_QUAD = 4u * PER_WORD;

struct Piece {
  row: Place,
  first: u32,        // Its first element.
  length: u32,       // 0 for a spare team, which stays for the barriers.
  invocation: u32,
  member: u32,
  round_start: u32,  // Counted from the piece's first element, like `start_of`.
  filled: i32,       // The slots that hold any of the piece's elements.
  run: u32,          // Where the first slot's quad lies.
  quad: u32,
  reciprocal: u32,   // Of the quads in a run.
}

var<private> piece: Piece;
var<private> held: array<vec4<u32>, SLOTS>;

fn round_length() -> u32 { return SLOTS * PER_QUAD * u.team; }

fn start_of(slot: u32) -> u32 { return piece.round_start + (slot * u.team + piece.member) * PER_QUAD; }

fn is_filled(slot: u32) -> bool { return i32(slot) < piece.filled; }

// Where a quad lies in a row of one axis, or of two if each quad lies within a run of the inner one.
struct Spot {
  run: Place,
  quad: i32,
}

// No round has more quads.
const MAX_ROUND = 8192u;

fn start_round(start: u32) {
  piece.round_start = start;
  let quads = (piece.length - start + PER_QUAD - 1u) / PER_QUAD;
  piece.filled = i32((quads + u.team - 1u - piece.member) >> firstTrailingBit(u.team));
  piece.quad = (piece.first + start) / PER_QUAD + piece.member;
#if HAS_RUNS
  let per_run = size_of_axis(0u) / PER_QUAD;
  piece.run = piece.quad / per_run;
  piece.quad -= piece.run * per_run;
  let divisor = min(per_run, MAX_ROUND);
  piece.reciprocal = (0x8000u << firstLeadingBit(divisor)) / divisor + 1u;
#endif
}

fn spot_of(slot: u32) -> Spot {
  let quad = piece.quad + slot * u.team;
#if HAS_RUNS
  // A multiplication divides numbers of 14 bits exactly, and a round sees only the end of a longer run.
  let per_run = size_of_axis(0u) / PER_QUAD;
  let divisor = min(per_run, MAX_ROUND);
  let near_end = max(quad + divisor, per_run) - per_run;
  let runs = (near_end * piece.reciprocal) >> (15u + firstLeadingBit(divisor));
  return Spot(advance(piece.row, 1u, piece.run + runs), i32(quad - runs * per_run));
#else
  return Spot(piece.row, i32(quad));
#endif
}

fn quad_of(at: i32) -> i32 { return at >> (PER_WORD + 1u); }

#if LOADS_QUADS

fn x_quad_of(slot: u32) -> i32 {
  let spot = spot_of(slot);
  return quad_of(spot.run.tensors.x) + spot.quad;
}

#if ADDS
fn add_quads(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
#if IS_FLOAT32
  return bitcast<vec4<u32>>(bitcast<vec4<f32>>(a) + bitcast<vec4<f32>>(b));
#else
  return vec4(narrow_pairs(widen_pairs(a.xy) + widen_pairs(b.xy), X_TYPE),
              narrow_pairs(widen_pairs(a.zw) + widen_pairs(b.zw), X_TYPE));
#endif
}

fn are_plain_terms(a: vec4<u32>, b: vec4<u32>) -> bool {
  if X_TYPE == FLOAT16 { return true; }
  if X_TYPE == FLOAT32 { return least_rank(a | b) >= LEAST_PLAIN_TERMS; }
  return min(least_rank((a | b) << vec4(16u)), least_rank((a | b) & vec4(0xffff0000u))) >= LEAST_PLAIN_TERMS;
}

struct Terms {
  addend: vec4<u32>,
  residual: vec4<u32>,
}

fn terms_of(slot: u32) -> Terms {
  let spot = spot_of(slot);
  let residual = residual_quad(quad_of(spot.run.helpers.y) + spot.quad);
  if PARAMETER_DTYPE == DTYPE { return Terms(addend_quad(quad_of(spot.run.helpers.x) + spot.quad), residual); }
  return Terms(addend_words(spot.run.helpers.x, spot.quad, i32(PARAMETER_DTYPE), NARROW_QUADS).low, residual);
}

// As elements of the sum's type.
fn widened_addend(terms: Terms) -> vec4<u32> {
  if PARAMETER_DTYPE == DTYPE { return terms.addend; }
  return bitcast<vec4<u32>>(widen_words(terms.addend.xy, i32(PARAMETER_DTYPE)));
}

struct Added {
  quad: vec4<u32>,
  is_plain: bool,
}

fn add_terms(slot: u32, terms: Terms) -> Added {
  let addend = widened_addend(terms);
#if x_scale
  let x = widen_quad(addend);
  let factors = x_scale_eight(spot_of(slot));
  let residual = widen_quad(terms.residual);
  let low = scaled_sums(x.low, factors.low, residual.low);
#if IS_FLOAT32
  return Added(bitcast<vec4<u32>>(low.sums), low.are_plain);
#else
  let high = scaled_sums(x.high, factors.high, residual.high);
  return Added(vec4(narrow_pairs(low.sums, X_TYPE), narrow_pairs(high.sums, X_TYPE)), low.are_plain & high.are_plain);
#endif
#else
  return Added(add_quads(addend, terms.residual), are_plain_terms(addend, terms.residual));
#endif
}

fn add_carefully(slot: u32) {
  let terms = terms_of(slot);
  var sums = vec4(0u);
  // The uniform keeps drivers from unrolling it.
  for (var i = u.zero; i < PER_QUAD; i++) {
    let x = element_of_quad(widened_addend(terms), i);
#if x_scale
    let spot = spot_of(slot);
    let factor = x_scale_at(x_scale_of(advance(spot.run, 0u, u32(spot.quad) * PER_QUAD + i)));
    let sum = scaled_sum_carefully(x, factor, element_of_quad(terms.residual, i));
#else
    let sum = add_two(x, element_of_quad(terms.residual, i));
#endif
    sums |= alone_in_quad(narrow_two(vec2(sum), X_TYPE).x, i, PER_WORD);
  }
  set_x_quad(x_quad_of(slot), sums);
}

// Writes the sums, and returns whether it holds them all too.
fn add_round() -> bool {
#for slot SLOTS
  var terms$slot = Terms();
  if is_filled($slotu) { terms$slot = terms_of($slotu); }
#end
  var pending = 0u;
#for slot SLOTS
  if is_filled($slotu) {
    let added = add_terms($slotu, terms$slot);
    held[$slot] = added.quad;
    if added.is_plain { set_x_quad(x_quad_of($slotu), added.quad); }
    pending |= select(1u << $slotu, 0u, added.is_plain);
  }
#end
  for (var rest = pending; rest != 0u; rest &= rest - 1u) { add_carefully(firstTrailingBit(rest)); }
  return pending == 0u;
}
#endif

fn load_round(is_first: bool) {
  held = array<vec4<u32>, SLOTS>();
#if ADDS
  if is_first {
    if add_round() { return; }
  }
#endif
#for slot SLOTS
  if is_filled($slotu) { held[$slot] = x_quad(x_quad_of($slotu)); }
#end
}

#else
#if IS_CONTIGUOUS

// Words past the end repeat the last, so that all loads are under way at once.
fn load_round(is_first: bool) {
  let first = piece.row.tensors.x + i32(piece.first);
  let last = word_of(first + i32(max(piece.length, 1u)) - 1, X_TYPE);
#for slot SLOTS
  let at$slot = word_of(first + i32(start_of($slotu)), X_TYPE);
  let words$slot = min(at$slot + vec4(0, 1, 2, 3), vec4(last));
  held[$slot] = vec4(x_word(words$slot.x), x_word(words$slot.y), x_word(words$slot.z), x_word(words$slot.w));
#if !IS_FLOAT32
  let next$slot = vec4(held[$slot].yzw, x_word(min(at$slot + 4, last)));
#endif
#end
#if !IS_FLOAT32
  if (first & 1) != 0 {
#for slot SLOTS
    held[$slot] = (held[$slot] >> vec4(16u)) | (next$slot << vec4(16u));
#end
  }
#if SUMS
  // What was read past the end is the last word, whose other half is not the piece's.
#for slot SLOTS
  if start_of($slotu) + PER_QUAD > piece.length {
    let lower = start_of($slotu) + vec4(0u, 2u, 4u, 6u);
    held[$slot] &= select(vec4(0u), vec4(0xffffu), lower < vec4(piece.length)) |
                   select(vec4(0u), vec4(0xffff0000u), lower + 1u < vec4(piece.length));
  }
#end
#endif
#endif
}

#else

// Elements past the end repeat the last.
fn load_round(is_first: bool) {
  held = array<vec4<u32>, SLOTS>();
  for (var i = 0u; i < PER_QUAD; i++) {
#for slot SLOTS
    let element$slot = piece.first + min(start_of($slotu) + i, max(piece.length, 1u) - 1u);
    let bits$slot = read_x(place_of_element(piece.row, element$slot).tensors.x);
#end
#for slot SLOTS
    held[$slot] |= alone_in_quad(bits$slot, i, PER_WORD);
#end
  }
}

#endif
#endif
