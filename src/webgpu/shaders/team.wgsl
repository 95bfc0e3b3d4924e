// Reductions among the invocations that share a group. Each gets the same bits, from one binary
// tree, with subgroups of any size or without them. The whole workgroup takes part in each call.

// The sums of d and of d squared (of |d|, for the L1 norm), and the largest magnitude.
struct Sums {
  first: f32,
  second: f32,
  magnitude: u32,
}

// Its members lie `spacing` invocations apart.
struct Team {
  invocation: u32,
  spacing: u32,
}

#if IS_ALONE

fn sum_across(team: Team, shuffled: u32, own: Sums, has_magnitude: bool) -> Sums { return own; }

fn start_passes(team: Team) {}

fn any_repeats(team: Team, done: u32, repeats: bool) -> bool { return repeats; }

#else

var<workgroup> shared_totals: array<vec2<f32>, WORKGROUP / LEAST_SHUFFLED>;
var<workgroup> shared_magnitudes: array<u32, WORKGROUP / LEAST_SHUFFLED>;
var<workgroup> requested_passes: atomic<u32>;
var<workgroup> agreed_passes: u32;

// What a caller doesn't need is left out by a constant, so that the compiler drops it.
fn share(slot: u32, writes: bool, sums: Sums, has_magnitude: bool) {
  workgroupBarrier();
  if writes {
    shared_totals[slot] = vec2(sums.first, sums.second);
    if has_magnitude { shared_magnitudes[slot] = sums.magnitude; }
  }
  workgroupBarrier();
}

fn shared_sums(slot: u32) -> Sums {
  let totals = shared_totals[slot];
  return Sums(totals.x, totals.y, shared_magnitudes[slot]);
}

#if HAS_SUBGROUPS

// `shuffled` neighbouring members lie in one subgroup. Each round joins as many blocks of members,
// within which all hold the same sums.
fn sum_across(team: Team, shuffled: u32, own: Sums, has_magnitude: bool) -> Sums {
  var sums = own;
  var blocks = shuffled;
  for (var joined = shuffled; ; joined *= blocks) {
#each distance 1u 2u 4u 8u 16u 32u
    if $distance < blocks {
      if CENTRES != 0u { sums.first += subgroupShuffleXor(sums.first, $distance); }
      sums.second += subgroupShuffleXor(sums.second, $distance);
      if has_magnitude { sums.magnitude = max(sums.magnitude, subgroupShuffleXor(sums.magnitude, $distance)); }
    }
#end
    if joined >= u.team { break; }
    let block = team.invocation >> firstTrailingBit(joined);
    blocks = min(u.team >> firstTrailingBit(joined), shuffled);
    share(block, (team.invocation & (joined - 1u)) == 0u, sums, has_magnitude);
    sums = shared_sums((block & ~(blocks - 1u)) | (team.invocation & (blocks - 1u)));
  }
  return sums;
}

#else

fn join(a: Sums, b: Sums) -> Sums {
  return Sums(fence(a.first + b.first), fence(a.second + b.second), max(a.magnitude, b.magnitude));
}

fn two_shared(first: u32, step: u32) -> Sums { return join(shared_sums(first), shared_sums(first + step)); }

// Each round joins up to eight blocks of members, within which all hold the same sums.
fn sum_across(team: Team, shuffled: u32, own: Sums, has_magnitude: bool) -> Sums {
  var sums = own;
  for (var joined = 1u; joined < u.team; joined *= 8u) {
    let blocks = min(u.team >> firstTrailingBit(joined), 8u);
    let step = joined * team.spacing;
    let first = team.invocation & ~((blocks - 1u) * step);
    share(team.invocation, true, sums, has_magnitude);
    sums = two_shared(first, step);
    if blocks > 2u { sums = join(sums, two_shared(first + 2u * step, step)); }
    if blocks > 4u {
      sums = join(sums, join(two_shared(first + 4u * step, step), two_shared(first + 6u * step, step)));
    }
  }
  return sums;
}

#endif

// wgpu-native doesn't clear workgroup memory.
fn start_passes(team: Team) {
  if team.invocation == 0u { atomicStore(&requested_passes, 0u); }
  workgroupBarrier();
}

// Whether any invocation wants more than `done` passes, in a form that may guard a barrier.
fn any_repeats(team: Team, done: u32, repeats: bool) -> bool {
  if repeats { atomicMax(&requested_passes, done + 1u); }
  workgroupBarrier();
  if team.invocation == 0u { agreed_passes = atomicLoad(&requested_passes); }
  return workgroupUniformLoad(&agreed_passes) > done;
}

#endif
