// Merges the parts of each group: the partials of its pieces or, with MERGES_MOMENTS, the caller's.

struct Part {
  summary: Summary,
  exponent: i32,  // Of its frame.
  count: f32,
}

var<private> group: Place;
var<private> member: u32;

#if MERGES_MOMENTS

// x holds the means, the addend the variances, and the residual the counts.

// Counts are taken relative to the largest, as they may be of any size.
var<private> count_exponent = 0;

fn count_at(at: i32) -> f32 {
  let dtype = u.types.helpers.y;
  if dtype == INT32 { return f32(bitcast<i32>(residual_word(at))); }
  if dtype == INT64 {
    let high = f32(bitcast<i32>(residual_word(2 * at + 1)));
    // Rounding the low word could cancel a negative high one.
    return select(high * 4294967296.0 + f32(residual_word(2 * at)), high, high < 0.0);
  }
  return element_in(residual_word(word_of(at, dtype)), at, dtype);
}

fn find_count_exponent(team: Team) -> i32 {
  var largest = 0u;
  for (var number = member; number < u.length; number += u.team) {
    largest = max(largest, magnitude_of(count_at(place_of_element(group, number).helpers.y)));
  }
  return exponent_of(sum_across(team, 1u, Sums(0.0, 0.0, largest), true).magnitude);
}

fn part_at(number: u32) -> Part {
  let place = place_of_element(group, number);
  let count = wide(count_at(place.helpers.y), -count_exponent);
  // Counts on a device could not be checked.
  if magnitude_of(count.mantissa) >= INFINITY || count.mantissa < 0.0 {
    return Part(Summary(NAN, 0.0, 0.0, 0.0), 0, 1.0);
  }
  if is_zero(count) { return Part(); }
  let bits = read_x(place.tensors.x);
  let mean = wide(widen(bits, X_TYPE), 0);
  return Part(Summary(widened_magnitude(bits, X_TYPE), mean.mantissa, 0.0, 0.0), mean.exponent,
              scaled(count.mantissa, count.exponent));
}

// A part's count times its mean square about the whole's mean.
fn squares_at(number: u32, means: Summary) -> Wide {
  let place = place_of_element(group, number);
  let count = wide(count_at(place.helpers.y), -count_exponent);
  if is_zero(count) { return count; }
  let frame = frame_exponent(means.magnitude);
  let mean = wide(widen(read_x(place.tensors.x), X_TYPE), 0);
  let distance = add_wide(add_wide(mean, wide(-means.pivot, frame)), wide(-means.offset, frame));
  let at = place.helpers.x;
  let variance = element_in(addend_word(word_of(at, u.types.helpers.x)), at, u.types.helpers.x);
  return multiply_wide(count, add_wide(wide(variance, 0), multiply_wide(distance, distance)));
}

// In a frame of their own: in that of the means, the variances or a rare part's squares might underflow.
fn sum_squares(team: Team, means: Summary) -> Wide {
  var height = 0u;  // Of the largest exponent, above that of zero.
  for (var number = member; number < u.length; number += u.team) {
    height = max(height, u32(squares_at(number, means).exponent - EXPONENT_OF_ZERO));
  }
  let lead = i32(sum_across(team, 1u, Sums(0.0, 0.0, height), true).magnitude) + EXPONENT_OF_ZERO;
  var sums = LongSum();
  for (var number = member; number < u.length; number += u.team) {
    let squares = squares_at(number, means);
    sums = add_long(sums, vec2(0.0, scaled(squares.mantissa, squares.exponent - lead)));
  }
  return wide(sum_across(team, 1u, Sums(0.0, sums.total.y, 0u), false).second, lead);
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
#if MERGES_MOMENTS
  count_exponent = find_count_exponent(team);
#endif
  let whole = merge(team);

#if MERGES_MOMENTS
  let means = whole.summary;
  let squares = sum_squares(team, means);
  if !leads { return; }
  let frame = frame_exponent(means.magnitude);
  let poison = select(0u, NAN, is_poisoned(means));
  if u.types.statistics.x != ABSENT {
    set_mean_word(group.statistics.x, scaled_bits(means.pivot + means.offset, frame) | poison);
  }
  if u.types.statistics.y != ABSENT {
    set_variance_word(group.statistics.y, scaled_bits(squares.mantissa / whole.count, squares.exponent) | poison);
  }
#else
  if !leads { return; }
  set_transforms_quad(group.helpers.w, pack_transform(finish(group, whole.summary, whole.count, true)));
#endif
}
