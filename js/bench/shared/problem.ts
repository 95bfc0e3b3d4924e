// A workload with its inputs. Each repeats a short block, so that large ones are quick to make.
import { BYTES, roundTo, store, type Stored } from "./precision.js";
import { aroundAxis, product, type Precision, type Workload } from "./workloads.js";

export interface Input {
  readonly shape: readonly number[];
  readonly strides?: readonly number[];
  readonly dtype: Precision;
  /** Repeats through memory. Already rounded to `dtype`. */
  readonly block: Float32Array;
}

type OptionalInput = "residual" | "weight" | "bias" | "mean" | "variance";
export type Inputs<T> = { readonly x: T } & Readonly<Partial<Record<OptionalInput, T>>>;
export interface Outputs<T> {
  readonly y: T;
  readonly sum?: T;
}

export interface Problem {
  readonly workload: Workload;
  readonly inputs: Inputs<Input>;
}

/** Twice a prime: whole words in float16 too, and out of step with every row length. */
const BLOCK_LENGTH = 2 * 16381;

/** Normally distributed, and the same for the same seed. */
export function randomNormal(seed: number): () => number {
  let state = Math.imul(seed, 0x9e3779b1) | 1;
  const uniform = (): number => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  return () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
}

function channelsLastStrides(shape: readonly number[]): number[] {
  const channels = shape[1] ?? 1;
  return shape.map((_, axis) =>
    axis === 1 ? 1 : product(shape.slice(axis + 1)) * (axis === 0 ? 1 : channels),
  );
}

export function randomProblem(workload: Workload): Problem {
  const { op, shape, dtype } = workload;
  const { axis, length } = aroundAxis(workload);
  const normal = randomNormal(1);
  const input = (lengths: readonly number[], type: Precision, draw = normal): Input => {
    const count = Math.min(product(lengths), BLOCK_LENGTH);
    const block = Float32Array.from({ length: count }, () => roundTo(type, draw()));
    return { shape: lengths, dtype: type, block };
  };
  // Off centre, so that ignoring the mean fails the check. With a spread of 1, LRN is nearly a copy.
  const likeX = (): Input => ({
    ...input(shape, dtype, () => (normal() + 0.5) * (op === "lrn" ? 30 : 1)),
    ...(workload.channels_last && { strides: channelsLastStrides(shape) }),
  });
  const parameter = () => input([length], op === "batch_norm_training" ? "float32" : dtype);
  const statistic = (centre: number) => {
    const reduced = shape.map((each, i) => (i === axis ? 1 : each));
    return input(reduced, "float32", () => centre + normal() / 16);
  };
  const hasWeight = op !== "lp_normalize" && op !== "lrn";
  const inputs = {
    x: likeX(),
    ...(op === "add_rms_norm" && { residual: likeX() }),
    ...(op === "normalize" && { mean: statistic(0.5), variance: statistic(1) }),
    ...(hasWeight && { weight: parameter() }),
    ...(hasWeight && !op.endsWith("rms_norm") && { bias: parameter() }),
  };
  return { workload, inputs };
}

export function mapInputs<From, To>(inputs: Inputs<From>, change: (each: From) => To): Inputs<To> {
  const entries = Object.entries(inputs).map(([name, each]) => [name, change(each)]);
  return Object.fromEntries(entries) as Inputs<To>;
}

export function valueAt({ block }: Input, index: number): number {
  return block[index % block.length] ?? NaN;
}

export function byteLengthOf({ shape, dtype }: Input): number {
  return product(shape) * BYTES[dtype];
}

/** What any implementation has to read and write, leaving out weights and statistics. */
export function trafficBytes({ inputs }: Problem): number {
  return byteLengthOf(inputs.x) * (inputs.residual ? 4 : 2);
}

export function materialize({ shape, dtype, block }: Input): Stored {
  const data = new (dtype === "float32" ? Float32Array : Uint16Array)(product(shape));
  data.set(store(dtype, block));
  for (let filled = block.length; filled < data.length; filled *= 2) {
    data.copyWithin(filled, 0, filled);
  }
  return data;
}
