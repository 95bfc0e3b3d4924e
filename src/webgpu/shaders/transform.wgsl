// The normalized value is ((x * scale - pivot) * gain + shift) * 2^exponent.

struct Transform {
  scale: f32,  // A power of two, or 0 for a group that holds a NaN.
  pivot: f32,
  gain: f32,
  shift: f32,
  exponent: i32,
  least_plain: u32,  // An x of a lower rank needs care.
}

const ALL_NEED_CARE = 0xffffffffu;

fn transform_of(scale: f32, pivot: f32, gain: f32, shift: f32, exponent: i32) -> Transform {
  let of_scale = exponent_of(bitcast<u32>(scale));
  let of_both = of_scale + exponent_of(magnitude_of(gain));
#if CENTRES
  // The bound is absolute, so what is flushed matters only if it would have been magnified.
  let least_plain = select(0u, ALL_NEED_CARE, of_both > 90);
#else
  // The bound is relative, so neither x nor any product may be subnormal.
  let least_plain = rank_above(min(-125 - min(min(of_scale, of_both), 0), 127));
#endif
  return Transform(scale, pivot, gain, shift, exponent,
                   select(least_plain, ALL_NEED_CARE, (exponent | u.offset_exponent) != 0));
}

// As it waits in scratch memory. The exponent is never positive there.
fn pack_transform(transform: Transform) -> vec4<u32> {
  return vec4(bitcast<u32>(transform.scale) | u32(-transform.exponent),
              bitcast<vec3<u32>>(vec3(transform.pivot, transform.gain, transform.shift)));
}

fn unpack_transform(quad: vec4<u32>) -> Transform {
  let numbers = bitcast<vec3<f32>>(quad.yzw);
  return transform_of(bitcast<f32>(quad.x & INFINITY), numbers.x, numbers.y, numbers.z, -i32(quad.x & FRACTION));
}

const NORM = 0u;
const EPS_UNDER_ROOT = 1u;

// Of a divisor of 0, this is beyond any range.
fn reciprocal(divisor: Wide) -> Wide {
  return Wide(1.0 / select(divisor.mantissa, 1.0, is_zero(divisor)), -divisor.exponent);
}

fn poison_of(transform: Transform) -> u32 { return select(0u, POISON, transform.scale == 0.0); }

fn report_rstd(place: Place, bits: u32) {
#if REPORTS
  if u.types.statistics.z != ABSENT { set_rstd_word(place.statistics.z, bits); }
#endif
}

#if IS_GIVEN

fn find_transform(place: Place, reports: bool) -> Transform {
  let at = place.statistics;
  let types = u.types.statistics;
  let mean = element_in(mean_word(word_of(at.x, types.x)), at.x, types.x);
  let variance = element_in(variance_word(word_of(at.y, types.y)), at.y, types.y);
  let scale = select(1.0, 0.0, magnitude_of(mean) > INFINITY);
  if (u.plain_floor >= 0.0) & (u32(exponent_of(bitcast<u32>(variance)) + 100) < 200u) {
    let gain = inverseSqrt(variance + u.plain_floor);
    if reports { report_rstd(place, bitcast<u32>(gain)); }
    return transform_of(scale, mean, gain, 0.0, 0);
  }

  let base = add_wide(wide(variance, 0), Wide(u.eps_mantissa, u.eps_exponent));
  let is_nan = magnitude_of(variance) >= select(INFINITY + 1u, INFINITY, INFINITY_GIVES_NAN != 0u) ||
               base.mantissa < 0.0;
  var rstd = reciprocal(sqrt_wide(base));
  if magnitude_of(variance) == INFINITY { rstd = Wide(0.0, 0); }
  if reports { report_rstd(place, select(bits_of(rstd), NAN, is_nan)); }
  let exponent = select(rstd.exponent, 0, abs(rstd.exponent) < 60);
  return transform_of(select(scale, 0.0, is_nan), mean, scaled(rstd.mantissa, rstd.exponent - exponent),
                      0.0, exponent);
}

#else
#if IS_APPLY

fn find_transform(place: Place, reports: bool) -> Transform {
  return unpack_transform(transforms_quad(place.helpers.w));
}

#else

fn divisor_of(summary: Summary, count: f32) -> Wide {
  let exponent = frame_exponent(summary.magnitude);
  let eps = Wide(u.eps_mantissa, u.eps_exponent);
  let spread = max(summary.spread, 0.0) * select(1.0, count, u.divisor == NORM);
#if IS_L1
  return max_wide(wide(spread, exponent), eps);
#else
  var base = wide(spread, 2 * exponent);
  if u.divisor == EPS_UNDER_ROOT { base = add_wide(base, eps); }
  let root = sqrt_wide(base);
  if u.divisor == EPS_UNDER_ROOT { return root; }
  if u.divisor == NORM { return max_wide(root, eps); }
  return add_wide(root, eps);
#endif
}

fn report(place: Place, summary: Summary, rstd: Wide) {
#if REPORTS
  let exponent = frame_exponent(summary.magnitude);
  let poison = select(0u, NAN, is_poisoned(summary));
  let at = place.statistics;
  let types = u.types.statistics;
  if types.x != ABSENT {
    set_mean_word(at.x, scaled_bits(summary.pivot + summary.offset, exponent) | poison);
  }
#if !ADDS
  if types.y != ABSENT {
    set_variance_word(at.y, scaled_bits(max(summary.spread, 0.0), 2 * exponent) | poison);
  }
#endif
  report_rstd(place, bits_of(rstd) | poison);
#endif
}

// One member of the team `reports` the statistics that the caller asked for.
fn finish(place: Place, summary: Summary, count: f32, reports: bool) -> Transform {
  let spread = summary.spread * select(1.0, count, u.divisor == NORM);
  let base = select(spread + u.plain_floor, max(spread, u.plain_floor), u.divisor == NORM);
  let is_plain = u.plain_floor >= 0.0 && summary.spread > 0x1p-100f && has_plain_frame(summary.magnitude);
  if is_plain {
    let gain = select(inverseSqrt(base), 1.0 / base, IS_L1 != 0u);
    if reports { report(place, summary, Wide(gain, 0)); }
    return transform_of(1.0, summary.pivot, gain, -(summary.offset * gain), 0);
  }

  let rstd = reciprocal(divisor_of(summary, count));
  if reports { report(place, summary, rstd); }

  let frame = frame_exponent(summary.magnitude);
  // What a gain is too small to hold.
  let exponent = min(rstd.exponent + frame + 100, 0);
  // Every element of a constant group equals the pivot, and 0/0 normalizes to 0.
  let gain = select(0.0, scaled(rstd.mantissa, rstd.exponent + frame - exponent), summary.spread > 0.0);
  return transform_of(select(power_of_two(-frame), 0.0, is_poisoned(summary)), summary.pivot, gain,
                      -(summary.offset * gain), exponent);
}

#endif
#endif
