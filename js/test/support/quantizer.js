// Quantizing by search among a type's numbers, without normkit's arithmetic on bits.
import { valuesOf } from "./tensors.js";

function float8(fractionBits, leastExponent, count) {
  const steps = 2 ** fractionBits;
  return Array.from({ length: count }, (_, code) => {
    const binade = Math.max(Math.floor(code / steps) - 1, 0);
    return (code / steps - binade) * 2 ** (leastExponent + binade);
  });
}

/** Each type's finite magnitudes, by their codes. */
const MAGNITUDES = {
  float8_e4m3fn: float8(3, -6, 127),
  float8_e5m2: float8(2, -14, 124),
  int8: Array.from({ length: 128 }, (_, code) => code),
};

function encode(value, dtype) {
  if (Number.isNaN(value)) return dtype === "int8" ? -128 : 127;
  const numbers = MAGNITUDES[dtype];
  const size = Math.min(Math.abs(value), numbers.at(-1));
  let code = numbers.findIndex((each) => each >= size);
  const middle = (numbers[code - 1] + numbers[code]) / 2;
  if (size < middle || (size === middle && code % 2 === 1)) code--;
  if (value > 0 || Object.is(value, 0)) return code;
  return dtype === "int8" ? -code : 128 + code;
}

/** The elements of `values` and `scales` in row-major order, as their arrays hold them. */
export function quantize(y, { dtype, block = "row", scale, scaleDtype, minAmax = 1e-10 }) {
  const width = y.shape.at(-1);
  const size = block === "row" ? width : block;
  const least = y.dtype === "float64" ? minAmax : Math.fround(minAmax);
  const all = valuesOf(y);
  const [values, scales] = [[], []];
  for (let row = 0; row < all.length; row += width) {
    for (let start = row; start < row + width; start += size) {
      const own = all.slice(start, Math.min(start + size, row + width));
      const amax = Math.max(least, ...own.map(Math.abs));
      let divisor = scale?.data[0] ?? Math.fround(amax / MAGNITUDES[dtype].at(-1));
      if (scaleDtype === "e8m0") {
        const exponent = Math.max(Math.ceil(Math.log2(divisor)), -127);
        scales.push(Number.isNaN(exponent) ? 255 : exponent + 127);
        divisor = 2 ** exponent;
      } else {
        scales.push(divisor);
      }
      values.push(...own.map((each) => encode(Math.fround(each / divisor), dtype)));
    }
  }
  return { values, scales };
}
