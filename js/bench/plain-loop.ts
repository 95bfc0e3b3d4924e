// The baseline of someone who uses no library: the operator's definition, as a loop over rows.
import type { Contestant } from "./shared/contestant.js";
import type { HostArena } from "./shared/host-arena.js";
import { aroundAxis, EPS } from "./shared/workloads.js";

/** It writes the `width` elements from `first`. The loops check no index, as nobody's would. */
type Row = (x: Float32Array, y: Float32Array, first: number, width: number) => void;

/* eslint-disable @typescript-eslint/no-non-null-assertion */
const l2Row: Row = (x, y, first, width) => {
  let squares = 0;
  for (let i = first; i < first + width; i++) squares += x[i]! * x[i]!;
  const scale = 1 / Math.sqrt(squares);
  for (let i = first; i < first + width; i++) y[i] = x[i]! * scale;
};

function rmsRow(weight: Float32Array): Row {
  return (x, y, first, width) => {
    let squares = 0;
    for (let i = first; i < first + width; i++) squares += x[i]! * x[i]!;
    const scale = 1 / Math.sqrt(squares / width + EPS);
    for (let i = 0; i < width; i++) y[first + i] = x[first + i]! * scale * weight[i]!;
  };
}

function layerRow(weight: Float32Array, bias: Float32Array): Row {
  return (x, y, first, width) => {
    let sum = 0;
    for (let i = first; i < first + width; i++) sum += x[i]!;
    const mean = sum / width;
    let squares = 0;
    for (let i = first; i < first + width; i++) squares += (x[i]! - mean) * (x[i]! - mean);
    const scale = 1 / Math.sqrt(squares / width + EPS);
    for (let i = 0; i < width; i++)
      y[first + i] = (x[first + i]! - mean) * scale * weight[i]! + bias[i]!;
  };
}
/* eslint-enable @typescript-eslint/no-non-null-assertion */

function rowOf({ problem: { workload }, inputs }: HostArena): Row | undefined {
  const [weight, bias] = [inputs.weight?.data, inputs.bias?.data] as (Float32Array | undefined)[];
  if (workload.op === "lp_normalize" && workload.p !== 1) return l2Row;
  if (workload.op === "rms_norm" && weight) return rmsRow(weight);
  if (workload.op === "layer_norm" && weight && bias) return layerRow(weight, bias);
  return undefined;
}

/** Only for L2, RMSNorm and LayerNorm along float32 rows. Each call returns a new array. */
export function plainLoop(arena: HostArena): Contestant | undefined {
  const { length: width, inner } = aroundAxis(arena.problem.workload);
  const { data: x } = arena.inputs.x;
  const row = rowOf(arena);
  if (row === undefined || inner !== 1 || !(x instanceof Float32Array)) return undefined;
  return arena.synchronous(() => {
    const y = new Float32Array(x.length);
    for (let first = 0; first < x.length; first += width) row(x, y, first, width);
    return { y: { data: y } };
  });
}
