// The forward workloads of the Python benchmark.
import lists from "../../../python/normkit/bench/workloads.json";

export type Operator =
  | "layer_norm"
  | "normalize"
  | "rms_norm"
  | "add_rms_norm"
  | "lp_normalize"
  | "lrn"
  | "group_norm"
  | "instance_norm"
  | "batch_norm_training";

export type Precision = "float32" | "float16";

export interface Workload {
  readonly name: string;
  readonly op: Operator;
  readonly shape: readonly number[];
  readonly dtype: Precision;
  /** Listed as bfloat16, for which onnxruntime-web has no tensor. */
  readonly replacesBfloat16?: boolean;
  readonly axis?: number;
  readonly p?: 1 | 2;
  readonly size?: number;
  readonly groups?: number;
  readonly activation?: "silu";
  readonly channels_last?: boolean;
}

// normkit's defaults, which the reference and the peer have to be told.
export const EPS = 1e-5;
export const LRN = { alpha: 1e-4, beta: 0.75, bias: 1 };

const SMALL_ELEMENTS = 2 ** 14;

export function forwardWorkloads(list: "cpu" | "gpu"): Workload[] {
  return lists[list]
    .filter((entry) => entry.backward !== true)
    .map((entry) =>
      entry.dtype === "bfloat16" ? { ...entry, dtype: "float16", replacesBfloat16: true } : entry,
    ) as Workload[];
}

export function product(lengths: readonly number[]): number {
  return lengths.reduce((a, b) => a * b, 1);
}

export function hasChannelParameters({ op }: Workload): boolean {
  return op === "group_norm" || op === "instance_norm" || op === "batch_norm_training";
}

/** The axis that is normalized, or that has the channels, and the elements before and after it. */
export function aroundAxis(workload: Workload) {
  const { shape, op } = workload;
  const given = workload.axis ?? (op === "lrn" || hasChannelParameters(workload) ? 1 : -1);
  const axis = given < 0 ? given + shape.length : given;
  return {
    axis,
    outer: product(shape.slice(0, axis)),
    length: shape[axis] ?? 1,
    inner: product(shape.slice(axis + 1)),
  };
}

/** Divides the first axis, and the next ones by what is left over. Small workloads stay whole. */
export function shrink(workload: Workload, factor: number): Workload {
  let left = Math.max(1, Math.min(factor, product(workload.shape) / SMALL_ELEMENTS));
  const shape = workload.shape.map((length, axis) => {
    if (left <= 1 || (axis === 1 && hasChannelParameters(workload))) return length;
    const shorter = Math.ceil(length / left);
    left = shorter > 1 ? 1 : left / length;
    return shorter;
  });
  return { ...workload, shape };
}
