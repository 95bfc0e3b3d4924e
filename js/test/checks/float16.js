// WebAssembly converts float16 without instructions for it, so every value and every tie is tried.
import { ok } from "../support/assert.js";
import { float32, valuesOf } from "../support/tensors.js";

/** To the nearest float16, with ties to even. */
function rounded(value) {
  if (!Number.isFinite(value) || value === 0) return value;
  const step = 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), -14) - 10);
  const steps = Math.abs(value) / step;
  const nearest = (steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps)) * step;
  return Math.sign(value) * (nearest > 65504 ? Infinity : nearest);
}

function checkEach(y, expected) {
  valuesOf(y).forEach((found, i) => {
    if (found === expected[i] || (Number.isNaN(found) && Number.isNaN(expected[i]))) return;
    ok(false, `element ${i} is ${found}, but should be ${expected[i]}`);
  });
}

export default function float16(test, { backend }) {
  if (backend !== "wasm") return;

  test("float16 widens exactly, and rounds to the nearest even", async ({ nk }) => {
    const data = Uint16Array.from({ length: 2 ** 16 }, (_, bits) => bits);
    const x = { data, shape: [1, 1, data.length], dtype: "float16" };
    const values = valuesOf(x);
    const unchanged = { mean: float32([0]), variance: float32([1]), eps: 0 };
    checkEach(await nk.batchNorm(x, { ...unchanged, dtype: "float32" }), values);

    for (const factor of [1, 1.5, 1 + 2 ** -11, 1 + 2 ** -11 + 2 ** -23, -(2 ** -9), 3e4, 1e30]) {
      const weight = float32([factor]);
      const products = float32(
        values.map((value) => value * weight.data[0]),
        x.shape,
      );
      const expected = valuesOf(products).map(rounded);
      // The first narrows eight elements at a time, and the second four.
      checkEach(await nk.batchNorm(x, { ...unchanged, weight }), expected);
      checkEach(await nk.batchNorm(products, { ...unchanged, dtype: "float16" }), expected);
    }
  });
}
