// The operators as their definitions read, rounded to float32 after every step.
import { EPS, LRN, type Workload } from "../../bench/shared/workloads.js";

const single = Math.fround;

function sum(values: Float32Array): number {
  return values.reduce((total, value) => single(total + value), 0);
}

function sumOfSquares(values: Float32Array): number {
  return sum(values.map((value) => value * value));
}

function layerNorm(row: Float32Array): Float32Array {
  const mean = single(sum(row) / row.length);
  const centred = row.map((value) => value - mean);
  const variance = single(sumOfSquares(centred) / row.length);
  const deviation = single(Math.sqrt(single(variance + EPS)));
  return centred.map((value) => value / deviation);
}

function l2Normalize(row: Float32Array): Float32Array {
  const norm = single(Math.sqrt(sumOfSquares(row)));
  return row.map((value) => value / norm);
}

function lrn(row: Float32Array, size: number): Float32Array {
  return row.map((value, i) => {
    const begin = Math.max(i - Math.floor((size - 1) / 2), 0);
    const squares = sumOfSquares(row.subarray(begin, i + Math.floor(size / 2) + 1));
    return value / single(single(LRN.bias + single((LRN.alpha / size) * squares)) ** LRN.beta);
  });
}

/** Along the rows of a matrix, with no weight or bias. */
export function textbook({ op, shape, size = 1 }: Workload, x: Float32Array): Float32Array {
  const width = shape.at(-1) ?? 1;
  const y = new Float32Array(x.length);
  for (let start = 0; start < x.length; start += width) {
    const row = x.subarray(start, start + width);
    y.set(
      op === "lrn" ? lrn(row, size) : op === "layer_norm" ? layerNorm(row) : l2Normalize(row),
      start,
    );
  }
  return y;
}
