// An element of y, of the mean or of rstd, from its group's summary. The operands of a place are
// x, weight, bias and the summary.
uniform usampler2D x;
uniform usampler2D weight;
uniform usampler2D bias;
uniform usampler2D summaries;
uniform int statistic;
uniform int group_length;
uniform int writes_mean;
uniform int writes_rstd;
uniform Wide eps;
// Whether a variance that is infinite has overflowed.
uniform int infinity_gives_nan;

const int L1_NORM = 0;
const int L2_NORM = 1;

Wide root(Wide value) {
  float exponent = floor(value.y * 0.5);
  return wide(sqrt(scaled(value.x, value.y - 2.0 * exponent)), exponent);
}

Wide divisor_of(uvec4 bits) {
  vec4 summary = uintBitsToFloat(bits);
  if (statistic > L2_NORM) return root(add(wide_from_bits(bits.w, 2.0 * summary.x), eps));
  float sum = summary.w * float(group_length);
  Wide norm = statistic == L1_NORM ? wide(sum, summary.x) : root(wide(sum, 2.0 * summary.x));
  return eps.y > norm.y || eps.y == norm.y && eps.x > norm.x ? eps : norm;
}

float element(int number) {
  ivec4 place = place_of(number);
  // Given statistics may be subnormal.
  uvec4 bits = load_bits(summaries, place.w);
  vec4 summary = uintBitsToFloat(bits);
  if (writes_mean != 0) return scaled(summary.y + summary.z, summary.x);
  if (infinity_gives_nan != 0 && exponent_field(summary.w) == 255) return intBitsToFloat(0x7fc00000 | zero);

  // Of a divisor of 0 this is beyond any range, but has a finite mantissa: 0/0 normalizes to 0.
  Wide divisor = divisor_of(bits);
  Wide rstd = wide(divisor.y == EXPONENT_OF_ZERO ? 1.0 : 1.0 / divisor.x, -divisor.y);
  if (writes_rstd != 0) return narrow(rstd);

  Wide pivot = wide_from_bits(bits.y, summary.x);
  Wide centred = add(add(load_wide(x, place.x), Wide(-pivot.x, pivot.y)), wide(-summary.z, summary.x));
  Wide weighted = multiply(multiply(centred, rstd), load_wide(weight, place.y));
  return narrow(add(weighted, load_wide(bias, place.z)));
}
