// Groups that lie side by side. Neighbouring invocations take neighbouring columns, and a team lies
// along them: each member holds 4 * SLOTS lines in registers. With IS_PAIRED an invocation takes
// the two 16-bit columns that share a word. If it WALKS it only sums, in several rounds.

struct Slab {
  column: Place,
  first: u32,   // Its first line.
  length: u32,  // 0 for a spare team, which stays for the barriers.
  member: u32,
  line: u32,    // The first that this member holds. The others follow, a team apart.
  filled: u32,  // How many exist; the rest are held as zeros.
}

var<private> slab: Slab;
var<private> held: array<vec4<u32>, SLOTS>;

fn lines_of(slot: u32) -> vec4<u32> { return 4u * slot + vec4(0u, 1u, 2u, 3u); }

// With IS_PAIRED, x and y count words.
fn place_of_line(column: Place, number: u32) -> vec4<i32> {
  let unit = vec4(IS_PAIRED, IS_PAIRED, 0u, 0u);
#if HAS_RUNS
  return place_of_element(column, slab.line + number * u.team).tensors >> unit;
#else
  return (advance(column, 0u, slab.line).tensors >> unit) +
         i32(number) * ((u.axes[0].tensors >> unit) * i32(u.team));
#endif
}

fn load_round(start: u32) {
  slab.line = slab.first + start + slab.member;
  slab.filled = (slab.length - start + u.team - 1u - slab.member) >> firstTrailingBit(u.team);
  held = array<vec4<u32>, SLOTS>();
#for slot SLOTS
#for i 4
  let at$slot_$i = place_of_line(slab.column, 4u * $slotu + $iu).x;
  if 4u * $slotu + $iu < slab.filled {
    held[$slot][$i] = x_word(select(word_of(at$slot_$i, X_TYPE), at$slot_$i, IS_PAIRED != 0u));
  }
#end
#end
  if PER_WORD == COLUMNS { return; }
#for slot SLOTS
#for i 4
  held[$slot][$i] = bits_in(held[$slot][$i], at$slot_$i, X_TYPE);
#end
#end
}

fn values_of(words: vec4<u32>, column: u32) -> vec4<f32> {
  let bits = words >> vec4(16u * column);
  return vec4(widen(bits.x, X_TYPE), widen(bits.y, X_TYPE), widen(bits.z, X_TYPE), widen(bits.w, X_TYPE));
}

#if SUMS

fn held_sums(column: u32, frame: Frame, is_first: bool) -> Sums {
  let mask = vec4((~SIGN >> (16u * (PER_WORD - 1u))) << (16u * column));
  var largest = vec4(0u);
  var chains = Chains();
#for slot SLOTS
  largest = max(largest, held[$slot] & mask);
  chains = extend(chains, select(vec4(0.0), distances(values_of(held[$slot], column), frame),
                                 vec4(is_first) | (lines_of($slotu) < vec4(slab.filled))));
#end
  let total = total_of(chains);
  return Sums(total.x, total.y, widened_magnitude(largest_of(largest) >> (16u * column), X_TYPE));
}

fn own_sums(frames: Frames, is_first: bool) -> array<Sums, COLUMNS> {
  var sums = array<Sums, COLUMNS>();
#if WALKS
  var walks = array<Walk, COLUMNS>();
  for (var start = 0u; start < slab.length; start += 4u * SLOTS * u.team) {
    load_round(start);
#for column COLUMNS
    walks[$column] = walk_on(walks[$column], held_sums($columnu, frames[$column], is_first));
#end
  }
#endif
#for column COLUMNS
#if WALKS
  sums[$column] = sums_of(walks[$column]);
#else
  sums[$column] = held_sums($columnu, frames[$column], is_first);
#endif
#end
  return sums;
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

alias Modulations = array<Modulation, COLUMNS>;

// How an operand lies, beside "anyhow".
const ALONG_COLUMNS = 0u;  // The same on every line.
const IN_PAIRS = 1u;       // As x does with IS_PAIRED.

fn place_on_line(column: Place, line: u32) -> Place {
#if HAS_RUNS
  return place_of_element(column, line);
#else
  return advance(column, 0u, line);
#endif
}

// A line that doesn't exist takes the first, so that no load waits for a branch.
fn modulations_of(left: Place, right: Place, slot: u32) -> Modulations {
  var modulations = Modulations();
#if MODULATES
  let lines = select(vec4(0u), slab.line + lines_of(slot) * u.team, lines_of(slot) < vec4(slab.filled));
#endif
#present operand scale shift
#for i 4
  {
    let steps = select(lines[$i], 0u, $operand_FORM == ALONG_COLUMNS);
    let at = $operand_of(place_on_line(left, steps));
    var both = vec2(0.0);
    if $operand_FORM == IN_PAIRS {
      both = widen_pair($operand_word(at >> 1u), $operand_TYPE);
    } else {
      both = vec2($operand_at(at), $operand_at(at + $operand_of(right) - $operand_of(left)));
    }
#for column COLUMNS
    modulations[$column].$operand[$i] = both[$column];
#end
  }
#end
#end
  return modulations;
}

struct Parameters {
  weight: vec4<f32>,
  bias: vec4<f32>,
}

fn parameters_of(column: Column, lines: vec4<u32>) -> Parameters {
  var own = Parameters(vec4(column.weight), vec4(column.bias));
#for i 4
  {
    let at = place_of_line(column.place, min(lines[$i], slab.filled - 1u));
    if WEIGHT_VARIES != 0u { own.weight[$i] = weight_at(at.z); }
    if BIAS_VARIES != 0u { own.bias[$i] = bias_at(at.w); }
  }
#end
  return own;
}

fn results_of(column: Column, x: vec4<f32>, parameters: Parameters, modulation: Modulation) -> Applied {
  return apply(x, moved(x, column.transform), column.transform, parameters.weight, parameters.bias, modulation);
}

fn poison_of_pair(left: Column, right: Column) -> u32 {
  return (poison_of(left.transform) & 0xffffu) | (poison_of(right.transform) & 0xffff0000u);
}

// Returns false, and stores nothing, if the slot needs care.
fn store_slot(left: Column, right: Column, words: vec4<u32>, lines: vec4<u32>, modulations: Modulations) -> bool {
  if lines.x >= slab.filled { return true; }
  let exist = lines < vec4(slab.filled);
  let to = vec4(place_of_line(left.place, lines.x).y, place_of_line(left.place, lines.y).y,
                place_of_line(left.place, lines.z).y, place_of_line(left.place, lines.w).y);
  var parameters = parameters_of(left, lines);
  let own = results_of(left, values_of(words, 0u), parameters, modulations[0]);
#if IS_PAIRED
  if SHARES_PARAMETERS == 0u { parameters = parameters_of(right, lines); }
  let beside = results_of(right, values_of(words, 1u), parameters, modulations[1]);
  if !(own.is_plain & beside.is_plain) { return false; }
  let poison = poison_of_pair(left, right);
#for i 4
  if exist[$i] { set_y_word(to[$i], narrow_pair(vec2(own.y[$i], beside.y[$i]), X_TYPE) | poison); }
#end
#else
  if !own.is_plain { return false; }
  write_two_y(to.xy, finished_two(own.y.xy, left.transform), exist.y);
  if exist.z { write_two_y(to.zw, finished_two(own.y.zw, left.transform), exist.w); }
#endif
  return true;
}

fn careful_result_of(column: Column, x: f32, number: u32) -> f32 {
  let at = place_of_line(column.place, number);
  let modulation = modulation_at(place_on_line(column.place, slab.line + number * u.team));
  return apply_carefully(x, column.transform, weight_at(at.z), bias_at(at.w), modulation);
}

fn store_line_carefully(left: Column, right: Column, number: u32) {
  let at = place_of_line(left.place, number);
#if IS_PAIRED
  let x = widen_pair(x_word(at.x), X_TYPE);
  let y = vec2(careful_result_of(left, x.x, number), careful_result_of(right, x.y, number));
  set_y_word(at.y, narrow_pair(y, X_TYPE) | poison_of_pair(left, right));
#else
  let y = careful_result_of(left, widen(read_x(at.x), X_TYPE), number);
  write_y(at.y, finished_two(vec2(y), left.transform).x);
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
  if IS_WHOLE == 0u && u.pieces > 1u {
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
#if !IS_PAIRED
  let place1 = place0;
#endif
  slab.column = place0;
#if !WALKS
  load_round(0u);
#endif
#if SUMS
  let count = f32(max(slab.length, 1u));
  let summaries = summarize(Team(invocation, lanes), 1u, count);
#else
  // These loads are under way together with x's. Beside the sums there are no registers for them.
#for slot SLOTS
  let modulations$slot = modulations_of(place0, place1, $slotu);
#end
#endif

#for column COLUMNS
#if SUMS
#if IS_SUMMARIZE
  if leads {
    set_partials_quad(place$column.helpers.z + i32(own_piece) * u.partial_stride,
                      pack_partial(summaries[$column], slab.length));
  }
#else
  let column$column = column_at(place$column, finish(place$column, summaries[$column], count, leads));
#endif
#else
  let column$column = column_at(place$column, find_transform(place$column, leads && own_piece == 0u));
#endif
#end

#if !IS_SUMMARIZE
  if u.types.tensors.y == ABSENT { return; }
  // Or the compiler would keep what it has worked out for every line in registers.
  slab.line ^= u.zero;
  slab.filled ^= u.zero;
#if !IS_PAIRED
  let column1 = column0;
#endif
  var pending = 0u;  // A bit for each line.
#for slot SLOTS
#if SUMS
  let modulations$slot = modulations_of(place0, place1, $slotu);
#endif
  pending |= select(0xfu << (4u * $slotu), 0u,
                    store_slot(column0, column1, held[$slot], lines_of($slotu), modulations$slot));
#end
  for (; firstTrailingBit(pending) < slab.filled; pending &= pending - 1u) {
    store_line_carefully(column0, column1, firstTrailingBit(pending));
  }
#endif
}
