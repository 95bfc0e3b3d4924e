// y = x * base^exponent, where base = addend + factor * (the sum of squares over a window). An
// invocation writes OUTPUTS channels of one pixel, or with IS_PAIRED of the two that share a word.
// x and y are never the same. A window of up to TAPS stays in registers; TAPS is 0 for wider ones.

const HALF = 0u;
const THREE_QUARTERS = 1u;
const ONE = 2u;

var<private> pixel: Place;

// Zeros beyond either end. The load is all that branches, so that none waits for the last.
fn load_channel(channel: u32) -> vec2<f32> {
  let at = advance(pixel, 0u, channel).tensors.x;
  var word = 0u;
  if channel < u.length { word = x_word(word_of(at, X_TYPE)); }
#if IS_PAIRED
  return widen_pair(word, X_TYPE);
#else
  return vec2(element_in(word, at, X_TYPE), 0.0);
#endif
}

// The exponent of the base is split off, so that its size costs no digits.
fn power_of(base: Wide) -> Wide {
  let is_high = base.mantissa > 1.41421356;
  let own = f32(base.exponent + i32(is_high));
  let whole = fence(own * u.exponent_head);
  let rest = fence(log2(base.mantissa * select(1.0, 0.5, is_high)) * u.exponent + own * u.exponent_tail);
  let shift = fence(round(clamp(whole + rest, -1000.0, 1000.0)));
  return Wide(exp2(clamp(fence(whole - shift) + rest, -1.0, 1.0)), i32(shift));
}

fn base_of(squares: f32) -> f32 { return fma(squares, u.factor, u.addend); }

fn is_ordinary(x: f32, base: f32) -> bool {
  let may_be_flushed = (MAGNIFIES != 0u) & (rank_of(bitcast<u32>(x)) < rank_above(-126));
  return (bitcast<u32>(base) >= u.least_base) & (bitcast<u32>(base) <= u.greatest_base) & !may_be_flushed;
}

// For an ordinary base.
fn quick_power(base: f32) -> f32 {
  if POWER == ONE { return 1.0 / base; }
  if POWER == HALF { return inverseSqrt(base); }
  if POWER == THREE_QUARTERS {
    let root = fence(inverseSqrt(base));
    return fence(root * root) * inverseSqrt(root);
  }
  let power = power_of(Wide(bitcast<f32>((bitcast<u32>(base) & 0x7fffffu) | 0x3f800000u),
                            exponent_of(bitcast<u32>(base))));
  return power.mantissa * power_of_two(power.exponent);
}

// Any result, with exponents kept apart so that nothing overflows or underflows on the way.
fn result_carefully(channel: u32, side: u32) -> f32 {
  let first = channel - min(channel, u.below);
  let end = min(channel + u.above + 1u, u.length);
  var largest = 0u;
  for (var tap = first; tap < end; tap++) { largest = max(largest, magnitude_of(load_channel(tap)[side])); }
  if largest >= INFINITY { return bitcast<f32>(NAN | u.zero); }

  let unit = exponent_of(largest);
  var squares = LongSum();
  for (var tap = first; tap < end; tap++) {
    let own = wide(load_channel(tap)[side], -unit);
    let value = scaled(own.mantissa, own.exponent);
    squares = add_long(squares, vec2(value * value, 0.0));
  }
  let base = add_wide(wide(squares.total.x * u.factor_mantissa, 2 * unit + u.factor_exponent),
                      Wide(u.addend_mantissa, u.addend_exponent));
  let x = wide(load_channel(channel)[side], 0);
  var power = power_of(base);
  if is_zero(base) { power = Wide(1.0, -1000 * i32(sign(u.exponent))); }
  return bitcast<f32>(scaled_bits(x.mantissa * power.mantissa, x.exponent + power.exponent));
}

// Two channels, the second of which may not exist.
fn store_channels(channel: u32, first: vec2<f32>, second: vec2<f32>) {
  if channel >= u.end_output { return; }
  let at = advance(pixel, 0u, channel).tensors.y + vec2(0, u.axes[0u].tensors.y);
  let has_second = channel + 1u < u.end_output;
#if IS_PAIRED
  set_y_word(at.x >> 1u, narrow_pair(first, X_TYPE));
  if has_second { set_y_word(at.y >> 1u, narrow_pair(second, X_TYPE)); }
#else
  write_two_y(at, narrow_two(vec2(first.x, second.x), Y_TYPE), has_second);
#endif
}

fn quick_results(x: vec2<f32>, squares: vec2<f32>, all_ordinary: ptr<function, bool>) -> vec2<f32> {
  var y = vec2(0.0);
#for side SIDES
  *all_ordinary &= is_ordinary(x[$side], base_of(squares[$side]));
  y[$side] = x[$side] * quick_power(base_of(squares[$side]));
#end
  return y;
}

fn results_from_memory(channel: u32) -> vec2<f32> {
  var squares = LongSum();
  for (var tap = channel - min(channel, u.below); tap < min(channel + u.above + 1u, u.length); tap++) {
    let value = load_channel(tap);
    squares = add_long(squares, value * value);
  }
  let x = load_channel(channel);
  var y = vec2(0.0);
  for (var side = 0u; side < SIDES; side++) {
    let base = base_of(squares.total[side]);
    if is_ordinary(x[side], base) {
      y[side] = x[side] * quick_power(base);
    } else {
      y[side] = result_carefully(channel, side);
    }
  }
  return y;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) invocation: u32) {
  let workgroup = workgroup_number(id, grid);
  // Pieces of the same pixels run close together in time, as their windows overlap.
  var own_piece = workgroup % u.pieces;
  var number = (workgroup / u.pieces) * WORKGROUP + invocation;
  if u.channels_are_adjacent != 0u {
    own_piece = (workgroup * WORKGROUP + invocation) % u.pieces;
    number = (workgroup * WORKGROUP + invocation) / u.pieces;
  }
  if workgroup >= u.workgroups || number * SIDES >= u.groups { return; }
  pixel = place_of_group(number * SIDES);
  let first = u.first_output + own_piece * OUTPUTS;

#if TAPS
  var window: array<vec2<f32>, LOADS>;
#for i LOADS
  window[$i] = load_channel(first + $iu - BELOW);
#end
  var y: array<vec2<f32>, OUTPUTS>;
  var all_ordinary = true;
#for i OUTPUTS
  {
    var squares = vec2(0.0);
#for tap TAPS
    squares = fma(window[$i + $tap], window[$i + $tap], squares);
#end
    var is_quick = true;
    y[$i] = quick_results(window[$iu + BELOW], squares, &is_quick);
    all_ordinary &= is_quick | (first + $iu >= u.end_output);
  }
#end
  if all_ordinary {
#for pair OUTPUT_PAIRS
    store_channels(first + 2u * $pairu, y[2 * $pair], y[2 * $pair + 1]);
#end
    return;
  }
#endif
  var previous = vec2(0.0);
  let end = min(first + OUTPUTS, u.end_output);
  for (var channel = first; channel < end; channel++) {
    let results = results_from_memory(channel);
    let is_second = ((channel - first) & 1u) != 0u;
    if is_second || channel + 1u == end {
      store_channels(channel - u32(is_second), select(results, previous, is_second), results);
    }
    previous = results;
  }
}
