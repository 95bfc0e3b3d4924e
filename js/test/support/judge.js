// The documented error bounds, as `Expected.check` of the Python oracle applies them.
import tolerances from "../../../python/normkit/bench/oracle/tolerances.json" with { type: "json" };
import { equal, ok } from "./assert.js";
import { decode, valuesOf } from "./tensors.js";

export { tolerances };

/** Significand bits, and the exponent of the smallest normal number. */
const SIXTEEN_BIT_FORMATS = { float16: [11, -14], bfloat16: [8, -126] };
/** Results below these may be zero. */
const SMALLEST = { float16: 0, bfloat16: 2 ** -126, float32: 2 ** -126, float64: 2 ** -1022 };

function boundOf(backend, dtype, value, scale) {
  const bound = tolerances.forward[dtype === "float64" ? dtype : backend] * scale;
  if (!(dtype in SIXTEEN_BIT_FORMATS)) return bound + SMALLEST[dtype];
  const [bits, lowest] = SIXTEEN_BIT_FORMATS[dtype];
  const exponent = Math.max(Math.floor(Math.log2(Math.abs(value))), lowest);
  return bound + 2 ** (exponent - bits) + SMALLEST[dtype];
}

/** `exact` is a result of the case file: its value is `value + rest`. */
export function judge(backend, name, actual, exact) {
  equal([actual.dtype, actual.shape], [exact.dtype, exact.value.shape], `${name}'s type and shape`);
  const [values, rests, scales] = [exact.value, exact.rest, exact.scale].map(
    (part) => decode(part).data,
  );
  valuesOf(actual).forEach((found, i) => {
    const value = values[i];
    const isRight = Number.isNaN(value)
      ? Number.isNaN(found) || backend === "webgl" // Its shaders need not have NaN.
      : Math.abs(found - value - rests[i]) <= boundOf(backend, exact.dtype, value, scales[i]);
    if (!isRight) throw new Error(`${name}[${i}] is ${found}, but should be ${value}`);
  });
}

/** For values of about 1 that a test works out by hand. The bound is that of `backend`. */
export function close(backend, actual, expected) {
  const values = valuesOf(actual);
  const isClose = (value, i) =>
    Math.abs(values[i] - value) <=
    boundOf(backend, actual.dtype ?? "float32", value, Math.abs(value));
  ok(
    values.length === expected.length && expected.every(isClose),
    `the values are ${values}, but should be ${expected}`,
  );
}
