// Sums COLUMNS groups until the sums can be trusted. The kernel defines `own_sums(frames,
// is_first)`: this invocation's share of each group's sums in its frame.

const MAX_PASSES = 7u;

struct Frame {
  exponent: i32,
  pivot: f32,
}

alias Frames = array<Frame, COLUMNS>;

struct Verdict {
  summary: Summary,
  next: Frame,
  repeats: bool,
}

fn judge(sums: Sums, frame: Frame, count: f32) -> Verdict {
  let inverse_count = 1.0 / count;
  let mean_square = fence(fence(sums.second) * inverse_count);
  let offset = fence(select(0.0, fence(sums.first) * inverse_count, CENTRES != 0u));
  let square = fence(offset * offset);
  let summary = Summary(sums.magnitude, frame.pivot, offset, fence(mean_square - square));

  let centre = fence(frame.pivot + offset);
  // Sums of 16-bit values and of their squares round far less.
  let limit = select(0.25, 0.5, PER_WORD == 2u && frame.pivot == 0.0);
  let exponent = frame_exponent(sums.magnitude);
  let rescales = exponent != frame.exponent;
  let moves = !rescales & !is_poisoned(summary) & (square > limit * mean_square) & (centre != frame.pivot);
  return Verdict(summary, Frame(exponent, select(frame.pivot, centre, moves)), rescales | moves);
}

// The first pass looks at no magnitudes. Its sums show whether the largest has the plain frame: an
// overflow, an infinity or a NaN leaves bits above any limit.
fn judge_first(sums: Sums, count: f32) -> Verdict {
  let power = select(2, 1, IS_L1 != 0u);
  let total = bitcast<u32>(fence(sums.second));
  let is_plain = (total >= bitcast<u32>(count * power_of_two(-20 * power))) &
                 (total < bitcast<u32>(power_of_two(40 * power)));
  let verdict = judge(Sums(sums.first, sums.second, bitcast<u32>(1.0f)), Frame(), count);
  return Verdict(verdict.summary, Frame(0, select(0.0, verdict.next.pivot, is_plain)),
                 verdict.repeats | !is_plain);
}

// `count` is what the sums are divided by.
fn summarize(team: Team, shuffled: u32, count: f32) -> array<Summary, COLUMNS> {
  start_passes(team);
#if !COMBINES
  let first = own_sums(Frames(), true);
#endif
#for column COLUMNS
#if COMBINES
  var verdict$column = Verdict(Summary(), Frame(), true);
#else
  var verdict$column = judge_first(sum_across(team, shuffled, first[$column], false), count);
#endif
#end
  for (var done = 1u; done < MAX_PASSES; done++) {
    var frames = Frames();
    var repeats = false;
#for column COLUMNS
    frames[$column] = verdict$column.next;
    repeats |= verdict$column.repeats;
#end
    if !any_repeats(team, done, repeats) { break; }
    let own = own_sums(frames, false);
#for column COLUMNS
    // A settled group takes part for its neighbours' sake, but keeps its bits.
    let sums$column = sum_across(team, shuffled, own[$column], true);
    if verdict$column.repeats { verdict$column = judge(sums$column, frames[$column], count); }
#end
  }
  var summaries = array<Summary, COLUMNS>();
#for column COLUMNS
  summaries[$column] = verdict$column.summary;
#end
  return summaries;
}

// Four chains of each sum.
struct Chains {
  first: vec4<f32>,
  second: vec4<f32>,
}

fn distances(x: vec4<f32>, frame: Frame) -> vec4<f32> {
  var d = fma(x, vec4(power_of_two(-frame.exponent)), vec4(-frame.pivot));
  // In any other frame, a subnormal number is negligible beside the largest.
  if X_TYPE != FLOAT16 && frame.exponent < -90 {
    let bits = bitcast<vec4<u32>>(x);
    let whole = bitcast<vec4<f32>>(vec4(lifted(bits.x), lifted(bits.y), lifted(bits.z), lifted(bits.w)));
    d = select(d, fma(whole, vec4(power_of_two(-149 - frame.exponent)), vec4(-frame.pivot)),
               (bits & vec4(INFINITY)) == vec4(0u));
  }
  return d;
}

fn extend(chains: Chains, d: vec4<f32>) -> Chains {
#if IS_L1
  return Chains(chains.first, chains.second + abs(d));
#else
  return Chains(chains.first + d, fma(d, d, chains.second));
#endif
}

fn total_of(chains: Chains) -> vec2<f32> {
  return vec2(select(0.0, fence(sum_of(fence4(chains.first))), CENTRES != 0u),
              fence(sum_of(fence4(chains.second))));
}

// The sums of the rounds in which an invocation walks a group too long for its registers.
struct Walk {
  sums: LongSum,
  magnitude: u32,
}

fn walk_on(walk: Walk, round: Sums) -> Walk {
  return Walk(add_long(walk.sums, vec2(round.first, round.second)), max(walk.magnitude, round.magnitude));
}

fn sums_of(walk: Walk) -> Sums { return Sums(walk.sums.total.x, walk.sums.total.y, walk.magnitude); }
