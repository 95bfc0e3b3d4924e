// y = x * base^exponent, where base = addend + factor * (the sum of squares over a window).
uniform Wide factor;
uniform Wide addend;
// The head is so short that its product with a base's exponent is exact.
uniform float exponent_head;
uniform float exponent_tail;

// The exponent of the base is split off, so that its size costs no digits.
Wide power_of(Wide base) {
  if (exponent_field(base.x) == 255) return base;
  if (base.y == EXPONENT_OF_ZERO) return Wide(1, -1e3 * sign(exponent_head));
  float carry = float(base.x > 1.41421356);
  float own = base.y + carry;
  float whole = fence(own * exponent_head);
  float rest = fence(log2(scaled(base.x, -carry)) * (exponent_head + exponent_tail) + own * exponent_tail);
  float shift = round(clamp(whole + rest, -1e3, 1e3));
  return Wide(exp2(clamp(fence(whole - shift) + rest, -1.0, 1.0)), shift);
}

float element(int number) {
  ivec4 place = place_of(number);
  Wide base = add(multiply(factor, window_sum(number, place)), addend);
  return narrow(multiply(load_wide(x, place.x), power_of(base)));
}
