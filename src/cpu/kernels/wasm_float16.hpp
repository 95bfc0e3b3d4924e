// WebAssembly has no float16 instructions. These conversions take eight elements at a time, so that
// most of their work is on 16-bit lanes.
#pragma once

#include <wasm_simd128.h>

namespace normkit::cpu::wasm_float16 {

/// The float32 values of elements 0 to 3, and of 4 to 7.
struct Widened {
  v128_t lower;
  v128_t upper;
};

[[gnu::always_inline]] inline Widened widen(v128_t bits) {
  // Each float32 is put together from its two halves, with float16's exponent bias.
  const v128_t exponent = wasm_u16x8_const_splat(0x7C00);
  const v128_t is_special = wasm_i16x8_eq(wasm_v128_and(bits, exponent), exponent);
  const v128_t high =
      wasm_v128_or(wasm_v128_and(wasm_i16x8_shr(bits, 3), wasm_u16x8_const_splat(0x8FFF)),
                   wasm_v128_and(is_special, exponent));
  const v128_t low = wasm_i16x8_shl(bits, 13);
  const v128_t rebias = wasm_f32x4_const_splat(0x1p112F);
  return {wasm_f32x4_mul(wasm_i16x8_shuffle(low, high, 0, 8, 1, 9, 2, 10, 3, 11), rebias),
          wasm_f32x4_mul(wasm_i16x8_shuffle(low, high, 4, 12, 5, 13, 6, 14, 7, 15), rebias)};
}

/// Rounds to nearest, ties to even. A NaN must be quiet, as arithmetic leaves it.
[[gnu::always_inline]] inline v128_t narrow(v128_t lower, v128_t upper) {
  const v128_t high = wasm_i16x8_narrow_i32x4(wasm_i32x4_shr(lower, 16), wasm_i32x4_shr(upper, 16));
  const v128_t magnitude = wasm_v128_and(high, wasm_u16x8_const_splat(0x7FFF));
  const v128_t sign = wasm_v128_xor(high, magnitude);
  const v128_t infinity = wasm_u16x8_const_splat(0x7F80);
  // The exponent's distance from that of the least normal float16, within that type's range.
  const v128_t exponent = wasm_i16x8_min(
      wasm_u16x8_sub_sat(wasm_v128_and(high, infinity), wasm_u16x8_const_splat((127 - 14) << 7)),
      wasm_u16x8_const_splat(29 << 7));

  // Beside a power of two 2^13 times as large, a float32 has just the resolution of a float16. So
  // an addition rounds the significand, and leaves it in the last bits.
  const v128_t power =
      wasm_v128_or(wasm_i16x8_add(exponent, wasm_u16x8_const_splat((127 - 14 + 13) << 7)), sign);
  const auto significand = [](v128_t value, v128_t beside) {
    return wasm_i32x4_sub(wasm_f32x4_add(value, beside), beside);
  };
  const v128_t zero = wasm_u16x8_const_splat(0);
  const v128_t significands = wasm_i16x8_narrow_i32x4(
      significand(lower, wasm_i16x8_shuffle(zero, power, 0, 8, 1, 9, 2, 10, 3, 11)),
      significand(upper, wasm_i16x8_shuffle(zero, power, 4, 12, 5, 13, 6, 14, 7, 15)));

  // Whatever is too large has a significand that is, and so becomes infinity.
  const v128_t rounded = wasm_u16x8_min(wasm_i16x8_add(significands, wasm_i16x8_shl(exponent, 3)),
                                        wasm_u16x8_const_splat(0x7C00));
  const v128_t nan_payload = wasm_i16x8_shl(wasm_u16x8_sub_sat(magnitude, infinity), 3);
  return wasm_v128_or(wasm_v128_or(rounded, nan_payload), sign);
}

}  // namespace normkit::cpu::wasm_float16
