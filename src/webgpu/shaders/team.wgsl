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
  shuffled: u32,  // How many neighbouring members can exchange sums within a subgroup.
}

var<workgroup> shared_sums: array<Sums, WORKGROUP / LEAST_SHUFFLED>;
var<workgroup> requested_passes: atomic<u32>;
var<workgroup> agreed_passes: u32;

fn join(a: Sums, b: Sums) -> Sums {
  return Sums(fence(a.first + b.first), fence(a.second + b.second), max(a.magnitude, b.magnitude));
}

fn sum_across(team: Team, own: Sums) -> Sums {
  var sums = own;
#if HAS_SUBGROUPS
#each distance 1u 2u 4u 8u 16u 32u
  if $distance < team.shuffled {
    sums = join(sums, Sums(subgroupShuffleXor(sums.first, $distance),
                           subgroupShuffleXor(sums.second, $distance),
                           subgroupShuffleXor(sums.magnitude, $distance)));
  }
#end
#endif
  // Each round joins up to eight blocks of members, within which all hold the same sums.
  let slot = team.invocation >> firstTrailingBit(team.shuffled);
  for (var joined = team.shuffled; joined < u.team; joined *= 8u) {
    let blocks = min(u.team >> firstTrailingBit(joined), 8u);
    let step = (joined >> firstTrailingBit(team.shuffled)) * team.spacing;
    let first = slot & ~((blocks - 1u) * step);
    workgroupBarrier();
    if (team.invocation & (team.shuffled - 1u)) == 0u { shared_sums[slot] = sums; }
    workgroupBarrier();
    sums = two_shared(first, step);
    if blocks > 2u { sums = join(sums, two_shared(first + 2u * step, step)); }
    if blocks > 4u {
      sums = join(sums, join(two_shared(first + 4u * step, step), two_shared(first + 6u * step, step)));
    }
  }
  return sums;
}

fn two_shared(first: u32, step: u32) -> Sums { return join(shared_sums[first], shared_sums[first + step]); }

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
