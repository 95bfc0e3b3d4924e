// Merges the parts of each group: the partials of its pieces or, with MERGES_MOMENTS, the caller's.

struct Part {
  summary: Summary,
  exponent: i32,  // Of its frame.
  count: f32,
}

var<private> group: Place;
var<private> member: u32;

#if MERGES_MOMENTS

// x holds the means, the addend the variances, and the residual the counts. The variances are
// averaged apart from the means, beside whose squares they might underflow.
var<private> takes_variances = false;

fn count_at(at: i32) -> f32 {
  let dtype = u.types.helpers.y;
  if dtype == INT32 { return f32(bitcast<i32>(residual_word(at))); }
  if dtype == INT64 {
    return f32(bitcast<i32>(residual_word(2 * at + 1))) * 4294967296.0 + f32(residual_word(2 * at));
  }
  return element_in(residual_word(word_of(at, dtype)), at, dtype);
}

fn part_at(number: u32) -> Part {
  let place = place_of_element(group, number);
  let count = count_at(place.helpers.y);
  // Counts on a device could not be checked.
  if magnitude_of(count) >= INFINITY || count < 0.0 { return Part(Summary(NAN, 0.0, 0.0, 0.0), 0, 1.0); }
  if count == 0.0 { return Part(); }
  var bits = read_x(place.tensors.x);
  var dtype = X_TYPE;
  if takes_variances {
    dtype = u.types.helpers.x;
    bits = bits_in(addend_word(word_of(place.helpers.x, dtype)), place.helpers.x, dtype);
  }
  return Part(Summary(widened_magnitude(bits, dtype), widen(bits, dtype), 0.0, 0.0), 0, count);
}

#else

fn part_at(number: u32) -> Part {
  let partial = partials_quad(place_of_element(group, number).helpers.z);
  let summary = unpack_partial(partial);
  return Part(summary, frame_exponent(summary.magnitude), count_of_partial(partial));
}

#endif

// The sum of this member's counts, and their parts' largest magnitude.
fn survey() -> Sums {
  var counts = LongSum();
  var magnitude = 0u;
  for (var number = member; number < u.length; number += u.team) {
    let part = part_at(number);
    counts = add_long(counts, vec2(part.count, 0.0));
    magnitude = max(magnitude, part.summary.magnitude);
  }
  return Sums(counts.total.x, 0.0, magnitude);
}

// A power of two that brings the counts' total near 1, so that no product with one overflows.
var<private> count_unit = 1.0;
var<private> largest_magnitude = 0u;

fn own_sums(frames: Frames, is_first: bool) -> array<Sums, 1> {
  let frame = frames[0];
  var sums = LongSum();
  for (var number = member; number < u.length; number += u.team) {
    let part = part_at(number);
    let own = part.summary;
    let change = part.exponent - frame.exponent;
    let share = fence(part.count * count_unit);
#if IS_L1
    sums = add_long(sums, vec2(0.0, share * scaled(own.spread, change)));
#else
    let distance = fence(fence(scaled(own.pivot, change) - frame.pivot) + scaled(own.offset, change));
    sums = add_long(sums, share * vec2(distance, distance * distance + scaled(own.spread, 2 * change)));
#endif
  }
  return array(Sums(sums.total.x, sums.total.y, largest_magnitude));
}

struct Whole {
  summary: Summary,
  count: f32,
}

fn merge(team: Team) -> Whole {
  let all = sum_across(team, 1u, survey(), true);
  count_unit = power_of_two(clamp(-exponent_of(magnitude_of(all.first)), -126, 126));
  // Without elements a group has no statistics.
  largest_magnitude = select(all.magnitude, NAN, all.first == 0.0);
  let count = select(all.first * count_unit, 1.0, all.first == 0.0);
  return Whole(summarize(team, 1u, count)[0], all.first);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  let workgroup = workgroup_number(id, grid);
  if workgroup >= u.workgroups { return; }
  let team_bits = firstTrailingBit(u.team);
  let number = workgroup * (WORKGROUP >> team_bits) + (invocation >> team_bits);
  // Spare teams stay for the barriers, and repeat the last group.
  group = place_of_group(min(number, u.groups - 1u));
  member = invocation & (u.team - 1u);
  let leads = number < u.groups && member == 0u;
  let team = Team(invocation, 1u);
  let whole = merge(team);

#if MERGES_MOMENTS
  takes_variances = true;
  let means = whole.summary;
  let variances = merge(team).summary;
  if !leads { return; }
  let frame = frame_exponent(means.magnitude);
  let within = wide(variances.pivot + variances.offset, frame_exponent(variances.magnitude));
  let variance = add_wide(wide(max(means.spread, 0.0), 2 * frame), within);
  let poison = select(0u, NAN, is_poisoned(means));
  if u.types.statistics.x != ABSENT {
    set_mean_word(group.statistics.x, scaled_bits(means.pivot + means.offset, frame) | poison);
  }
  if u.types.statistics.y != ABSENT {
    set_variance_word(group.statistics.y, scaled_bits(variance.mantissa, variance.exponent) | poison |
                                          select(0u, NAN, is_poisoned(variances)));
  }
#else
  if !leads { return; }
  let transform = finish(group, whole.summary, whole.count, true);
  set_transforms_quad(group.helpers.w, bitcast<vec4<u32>>(
      vec4(transform.scale, transform.pivot, transform.gain, transform.shift)));
#endif
}
