// What the tests of repeated calls expect, worked out in float64.
import { valuesOf } from "./tensors.js";

/** `lpNormalize` of a matrix, in row-major order. */
export function lpNormalized(x, { p = 2, axis = -1, eps = 0 } = {}) {
  const values = valuesOf(x);
  const width = x.shape[1];
  const groupOf = (i) => ([axis].flat()[0] === 0 ? i % width : Math.floor(i / width));
  const sums = [];
  values.forEach((value, i) => (sums[groupOf(i)] = (sums[groupOf(i)] ?? 0) + Math.abs(value) ** p));
  return values.map((value, i) => value / Math.max(sums[groupOf(i)] ** (1 / p), eps));
}
