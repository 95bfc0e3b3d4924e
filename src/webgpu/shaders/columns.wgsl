// Groups that lie side by side. Neighbouring invocations take neighbouring columns, and a team lies
// along them: each member holds 4 * SLOTS lines in registers. With IS_PAIRED an invocation takes
// the two 16-bit columns that share a word.

struct Slab {
  first: u32,   // Its first line.
  length: u32,  // 0 for a spare team, which stays for the barriers.
  member: u32,
}

var<private> slab: Slab;
var<private> held: array<vec4<u32>, SLOTS>;
var<private> summed_column = 0u;

// The four lines in a slot, counted from the slab's first.
fn lines_of(slot: u32) -> vec4<u32> { return (4u * slot + vec4(0u, 1u, 2u, 3u)) * u.team + slab.member; }

fn place_of_line(column: Place, line: u32) -> vec4<i32> {
#if HAS_RUNS
  return place_of_element(column, slab.first + line).tensors;
#else
  return advance(column, u.kept_rank, slab.first + line).tensors;
#endif
}

fn load_line(column: Place, line: u32) -> u32 {
  // A line past the end repeats the last, so that all loads are under way at once.
  let at = place_of_line(column, min(line, max(slab.length, 1u) - 1u)).x;
#if IS_PAIRED
  return x_word(at >> 1u);
#else
  return read_x(at);
#endif
}

fn values_of(words: vec4<u32>, column: u32) -> vec4<f32> {
  let bits = words >> vec4(16u * column);
  return vec4(widen(bits.x, X_TYPE), widen(bits.y, X_TYPE), widen(bits.z, X_TYPE), widen(bits.w, X_TYPE));
}

#if SUMS

fn own_magnitude() -> u32 {
  let mask = vec4((~SIGN >> (16u * (PER_WORD - 1u))) << (16u * summed_column));
  var largest = vec4(0u);
#for slot SLOTS
  largest = max(largest, held[$slot] & mask);
#end
  return widened_magnitude(largest_of(largest) >> (16u * summed_column), X_TYPE);
}

fn own_sums(exponent: i32, pivot: f32) -> vec2<f32> {
  var chains = Chains();
#for slot SLOTS
  chains = extend(chains, select(vec4(0.0), distances(values_of(held[$slot], summed_column), exponent, pivot),
                                 lines_of($slotu) < vec4(slab.length)));
#end
  return total_of(chains);
}

#endif

#if !IS_SUMMARIZE

struct Column {
  place: Place,
  transform: Transform,
  weight: f32,  // Of its first line.
  bias: f32,
}

fn column_at(place: Place, transform: Transform) -> Column {
  return Column(place, transform, weight_at(place.tensors.z), bias_at(place.tensors.w));
}

fn results_of(column: Column, x: vec4<f32>, lines: vec4<u32>) -> vec4<f32> {
  var weight = vec4(column.weight);
  var bias = vec4(column.bias);
#if PARAMETERS_VARY
#for i 4
  {
    let at = place_of_line(column.place, min(lines[$i], slab.length - 1u));
    weight[$i] = weight_at(at.z);
    bias[$i] = bias_at(at.w);
  }
#end
#endif
  return apply(x, column.transform, weight, bias);
}

fn store_slot(left: Column, right: Column, words: vec4<u32>, lines: vec4<u32>) {
  if lines.x >= slab.length { return; }
  let exist = lines < vec4(slab.length);
  let to = vec4(place_of_line(left.place, lines.x).y, place_of_line(left.place, lines.y).y,
                place_of_line(left.place, lines.z).y, place_of_line(left.place, lines.w).y);
  let y = results_of(left, values_of(words, 0u), lines);
#if IS_PAIRED
  let beside = results_of(right, values_of(words, 1u), lines);
  let poison = (poison_of(left.transform) & 0xffffu) | (poison_of(right.transform) & 0xffff0000u);
#for i 4
  if exist[$i] { set_y_word(to[$i] >> 1u, narrow_pair(vec2(y[$i], beside[$i]), X_TYPE) | poison); }
#end
#else
  let poison = vec2(poison_of(left.transform) >> (16u * (PER_WORD - 1u)));
  write_two_y(to.xy, narrow_two(y.xy) | poison, exist.y);
  if exist.z { write_two_y(to.zw, narrow_two(y.zw) | poison, exist.w); }
#endif
}

#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  var workgroup = workgroup_number(id, grid);
  if workgroup >= u.workgroups { return; }
#if IS_APPLY
  // What was summarized last may still be in cache.
  workgroup = u.workgroups - 1u - workgroup;
#endif
  let lanes = WORKGROUP >> firstTrailingBit(u.team);
  var tile = workgroup;
  var own_piece = 0u;
  if u.pieces > 1u {
    let tiles = u.workgroups / u.pieces;
    own_piece = workgroup / tiles;
    tile -= own_piece * tiles;
  }
  let group = (tile * lanes + (invocation & (lanes - 1u))) * COLUMNS;
  let exists = group < u.groups;
  slab.first = own_piece * u.piece_length;
  slab.length = select(0u, min(u.piece_length, u.length - slab.first), exists);
  slab.member = invocation >> firstTrailingBit(lanes);
  let leads = exists && slab.member == 0u;
#for column COLUMNS
  let place$column = place_of_group(select(0u, group, exists) + $columnu);
#end
#for slot SLOTS
  let lines$slot = lines_of($slotu);
  held[$slot] = vec4(load_line(place0, lines$slot.x), load_line(place0, lines$slot.y),
                     load_line(place0, lines$slot.z), load_line(place0, lines$slot.w));
#end

#for column COLUMNS
#if SUMS
  summed_column = $columnu;
  let count$column = f32(max(slab.length, 1u));
  let summary$column = summarize(Team(invocation, lanes, 1u), own_magnitude(), count$column, u.centres != 0u);
#if IS_SUMMARIZE
  if leads {
    set_partials_quad(place$column.helpers.z + i32(own_piece) * u.partial_stride,
                      pack_partial(summary$column, slab.length));
  }
#else
  let column$column = column_at(place$column, finish(place$column, summary$column, count$column, leads));
#endif
#else
  let column$column = column_at(place$column, find_transform(place$column, leads && own_piece == 0u));
#endif
#end

#if !IS_SUMMARIZE
  if u.types.tensors.y == ABSENT { return; }
  // Or the compiler would keep every line's number in a register.
  slab.member ^= u.zero;
#for slot SLOTS
#if IS_PAIRED
  store_slot(column0, column1, held[$slot], lines_of($slotu));
#else
  store_slot(column0, column0, held[$slot], lines_of($slotu));
#endif
#end
#endif
}
