// Stored values of either precision, without Float16Array, which Node 20 lacks.
import type { Precision } from "./workloads.js";

export type Stored = Float32Array<ArrayBuffer> | Uint16Array<ArrayBuffer>;

export const BYTES: Record<Precision, number> = { float32: 4, float16: 2 };

function halfExponent(value: number): number {
  return Math.max(Math.floor(Math.log2(Math.abs(value))), -14);
}

/** The distance between the float16 values around `value`. */
export function halfUlp(value: number): number {
  return 2 ** (halfExponent(value) - 10);
}

/** Rounds to nearest even. Only for values in range. */
function toHalfBits(value: number): number {
  const steps = Math.abs(value) / halfUlp(value);
  const rounded = steps % 2 === 0.5 ? Math.floor(steps) : Math.round(steps);
  return (value < 0 ? 0x8000 : 0) + (halfExponent(value) + 14) * 1024 + rounded;
}

function fromHalfBits(bits: number): number {
  const exponent = (bits >> 10) & 31;
  const fraction = bits & 1023;
  const sign = bits & 0x8000 ? -1 : 1;
  if (exponent === 31) return fraction === 0 ? sign * Infinity : NaN;
  return sign * (exponent === 0 ? fraction * 2 ** -24 : (1024 + fraction) * 2 ** (exponent - 25));
}

export function roundTo(dtype: Precision, value: number): number {
  return dtype === "float32" ? Math.fround(value) : fromHalfBits(toHalfBits(value));
}

export function store(dtype: Precision, values: Float32Array): Stored {
  return dtype === "float32" ? values.slice() : Uint16Array.from(values, toHalfBits);
}

export function load(dtype: Precision, bytes: ArrayBufferView, index: number): number {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  return dtype === "float32"
    ? view.getFloat32(4 * index, true)
    : fromHalfBits(view.getUint16(2 * index, true));
}
