// Arithmetic that survives a compiler which reassociates floats and assumes them finite.

// Never set, so it is 0.
uniform int zero;

// The same value, but the compiler can't know it, and so must round what comes before.
float fence(float value) {
  return intBitsToFloat(floatBitsToInt(value) ^ zero);
}

// 0 for zero and subnormal numbers, and 255 for those that are not finite.
int exponent_field(float value) {
  return (floatBitsToInt(value) >> 23) & 255;
}

// value * 2^exponent. What rounding alone has carried past the largest number is that number.
float scaled(float value, float exponent) {
  int bits = floatBitsToInt(value);
  int own = exponent_field(value);
  int field = clamp(own + int(exponent), 0, 256) * min(own, 1);
  int fraction = bits & 0x7fffff;
  // Without branches, of which so many would take some drivers long to compile.
  int is_just_past = int(field == 255) & int(fraction < 32);
  int result = (min(field, 255) << 23 | fraction * int(field < 255) * min(field, 1)) - is_just_past;
  return mix(intBitsToFloat(bits & ~0x7fffffff | result), value, own == 255);
}

// x * 2^y, for numbers beyond the range of float. |x| is in [1, 2), unless it is 0 or not finite.
#define Wide vec2

// Far below any other number's.
const float EXPONENT_OF_ZERO = -1e5;

Wide wide(float value, float exponent) {
  float own = float(exponent_field(value) - 127);
  return Wide(scaled(value, -own), mix(own + exponent, EXPONENT_OF_ZERO, own == -127.0));
}

// The same for a number that may be subnormal, which only its bits are sure to keep.
Wide wide_from_bits(uint bits, float exponent) {
  bool is_subnormal = (bits & 0x7f800000u) == 0u;
  uint lifted = bits & 0x80000000u | floatBitsToUint(float(bits & 0x7fffffu));
  return wide(uintBitsToFloat(is_subnormal ? lifted : bits), exponent - 149.0 * float(is_subnormal));
}

float narrow(Wide value) {
  return scaled(value.x, value.y);
}

Wide add(Wide a, Wide b) {
  float lead = max(a.y, b.y);
  return wide(scaled(a.x, a.y - lead) + scaled(b.x, b.y - lead), lead);
}

Wide multiply(Wide a, Wide b) {
  return wide(a.x * b.x, a.y + b.y);
}
