// Sums a group until the sums can be trusted. The kernel defines `own_sums(exponent, pivot)`: this
// invocation's share of them in that frame.

const MAX_PASSES = 6u;

// `count` is what the sums are divided by.
fn summarize(team: Team, own_magnitude: u32, count: f32, centres: bool) -> Summary {
  var summary = Summary(0u, 0.0, 0.0, 0.0);
  var exponent = 0;
  start_passes(team);
  for (var done = 1u; ; done++) {
    let own = own_sums(exponent, summary.pivot);
    let sums = sum_across(team, Sums(own.x, own.y, own_magnitude));
    let inverse_count = 1.0 / count;
    let mean_square = fence(sums.second * inverse_count);
    summary.magnitude = sums.magnitude;
    summary.offset = fence(select(0.0, sums.first * inverse_count, centres));
    let square = fence(summary.offset * summary.offset);
    summary.spread = fence(mean_square - square);
    if done == MAX_PASSES { break; }

    // A settled group keeps its frame, so a pass for its neighbours' sake gives it the same bits.
    let centre = fence(summary.pivot + summary.offset);
    // Sums of 16-bit values and of their squares round far less.
    let limit = select(0.25, 0.5, PER_WORD == 2u && summary.pivot == 0.0);
    let rescales = exponent != frame_exponent(sums.magnitude);
    let moves = !rescales && !is_poisoned(summary) && square > limit * mean_square &&
                centre != summary.pivot;
    exponent = frame_exponent(sums.magnitude);
    summary.pivot = select(summary.pivot, centre, moves);
    if !any_repeats(team, done, rescales || moves) { break; }
  }
  return summary;
}

// Four chains of each sum.
struct Chains {
  first: vec4<f32>,
  second: vec4<f32>,
}

fn distances(x: vec4<f32>, exponent: i32, pivot: f32) -> vec4<f32> {
  return fma(x, vec4(power_of_two(-exponent)), vec4(-pivot));
}

fn extend(chains: Chains, d: vec4<f32>) -> Chains {
#if IS_L1
  return Chains(chains.first, chains.second + abs(d));
#else
  return Chains(chains.first + d, fma(d, d, chains.second));
#endif
}

fn total_of(chains: Chains) -> vec2<f32> {
  return vec2(sum_of(fence4(chains.first)), sum_of(fence4(chains.second)));
}
