// Normalizes x * x_scale, in any layout. The products may lie beyond float32's range, and a large mean
// may cancel more digits than it has, so they are never held as float32. A team takes a group, and
// reads it again from cache for each pass.

// (head + tail) * 2^exponent. Only a norm that CENTRES needs the tail.
struct Product {
  head: f32,
  tail: f32,
  exponent: i32,
}

// What rounding has taken from `factor`, which is element + offset, in units of its exponent.
fn lost_in_offset(element: f32, factor: Wide) -> f32 {
  let given = u.x_scale_offset;
  let own = wide(element, 0);
  let lead = max(own.exponent, exponent_of(magnitude_of(given.head)) + given.exponent);
  let a = scaled(own.mantissa, own.exponent - lead);
  let b = scaled(given.head, given.exponent - lead);
  // Knuth's sum.
  let sum = fence(a + b);
  let of_b = fence(sum - a);
  let error = fence(fence(a - fence(sum - of_b)) + fence(b - of_b));
  let rest = fence(fence(sum - scaled(factor.mantissa, factor.exponent - lead)) + scaled(given.tail, given.exponent - lead));
  return scaled(rest + error, lead - factor.exponent);
}

fn product_at(place: Place) -> Product {
  let x = wide(widen(read_x(place.tensors.x), X_TYPE), 0);
  let element = x_scale_at(x_scale_of(place));
  let factor = x_scale_wide(element);
  let head = fence(x.mantissa * factor.mantissa);
  var tail = 0.0;
#if CENTRES
  // Dekker's product.
  let both = vec4(x.mantissa, factor.mantissa, 0.0, 0.0);
  let upper = upper_halves(both);
  let lower = fence4(both - upper);
  tail = fence(fence(fence(fence(upper.x * upper.y - head) + upper.x * lower.y) + lower.x * upper.y) + lower.x * lower.y);
  if x_scale_OFFSETS != 0u && x_scale_ACTIVATION == 0u {
    // Outside a loop that hides its element, this takes SwiftShader minutes to compile.
    for (var i = u.zero; i < 1u; i++) {
      tail = fence(tail + x.mantissa * lost_in_offset(bitcast<f32>(bitcast<u32>(element) + i), factor));
    }
  }
#endif
  return Product(head, tail, x.exponent + factor.exponent);
}

// A product's distance from the mean is (product * 2^-frame - pivot - pivot_tail - offset) * 2^frame.
var<private> frame = 0;
var<private> pivot = vec2(0.0);
var<private> offset = 0.0;
var<private> rstd = Wide();

fn in_frame(product: Product) -> vec2<f32> {
  return vec2(scaled(product.head, product.exponent - frame), scaled(product.tail, product.exponent - frame));
}

fn distance_at(place: Place) -> f32 {
  let own = in_frame(product_at(place));
  if CENTRES == 0u { return own.x; }
  return fence(fence(fence(own.x - pivot.x) + fence(own.y - pivot.y)) - offset);
}

fn normalized_at(place: Place) -> Wide {
#if CENTRES
  return multiply_wide(wide(distance_at(place), frame), rstd);
#else
  // The bound is relative, so a product that is negligible in the frame still counts.
  let product = product_at(place);
  return multiply_wide(wide(product.head, product.exponent), rstd);
#endif
}

// Of the largest exponent, above any that a product with a zero has.
const HEIGHT_OF_ONE = 4 * -EXPONENT_OF_ZERO;
const POISONED = 0xffffffffu;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  let workgroup = workgroup_number(id, grid);
  if workgroup >= u.workgroups { return; }
  let team_bits = firstTrailingBit(u.team);
  let number = workgroup * (WORKGROUP >> team_bits) + (invocation >> team_bits);
  let member = invocation & (u.team - 1u);
  let team = Team(invocation, 1u);
  // Spare teams stay for the barriers.
  let group = place_of_group(min(number, u.groups - 1u));
  let length = select(0u, u.length, number < u.groups);

  var height = 0u;
  for (var i = member; i < length; i += u.team) {
    let product = product_at(place_of_element(group, i));
    height = max(height, select(u32(product.exponent + HEIGHT_OF_ONE), POISONED, magnitude_of(product.head) >= INFINITY));
  }
  height = sum_across(team, 1u, Sums(0.0, 0.0, height), true).magnitude;
  let poison = select(0u, NAN, height == POISONED);
  frame = select(i32(height) - HEIGHT_OF_ONE - 24, 0, height == POISONED);

#if CENTRES
  // Starting from an element leaves a constant group at exactly 0.
  pivot = in_frame(product_at(group));
#endif
  // The passes move the pivot to the mean, find what is left of that, and sum the squares.
  var mean = 0.0;
  for (var step = 2u * (1u - CENTRES) + u.zero; step < 3u; step++) {
    var sums = LongSum();
    for (var i = member; i < length; i += u.team) {
      let d = distance_at(place_of_element(group, i));
      sums = add_long(sums, vec2(0.0, select(d, d * d, step == 2u)));
    }
    mean = fence(sum_across(team, 1u, Sums(0.0, sums.total.y, 0u), false).second / f32(u.length));
    if step == 0u { pivot.x = fence(pivot.x + mean); }
    if step == 1u { offset = mean; }
  }
  rstd = reciprocal(sqrt_wide(add_wide(wide(mean, 2 * frame), Wide(u.eps_mantissa, u.eps_exponent))));
#if REPORTS
  if length != 0u && member == 0u {
    set_mean_word(mean_of(group), scaled_bits(pivot.x + fence(pivot.y + offset), frame) | poison);
    report_rstd(group, bits_of(rstd) | poison);
  }
#endif
  // In place, a result may replace an element that another member has summed.
  storageBarrier();
  store_pairs(group, 0u, length, member, transform_of(select(1.0, 0.0, poison != 0u), 0.0, 1.0, 0.0, 0));
}
