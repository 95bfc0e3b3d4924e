// The options of each operator, which core/operators.cpp reads.
import type { CpuResult, GpuResult, GpuTensor, Tensor } from "./tensor.js";

export interface CallOptions {
  /** Where new results go. By default they are where x is, or on the GPU with an `encoder`. */
  readonly output?: "cpu" | "gpu" | undefined;
  /** Records the call here, in a compute pass of its own, instead of submitting it. */
  readonly encoder?: GPUCommandEncoder | undefined;
}

interface Out {
  /** Receives y. It may be x itself. */
  readonly out?: Tensor;
}

interface Axes {
  /** Exactly these axes, counted from the end if negative. The default is -1. */
  readonly axis?: number | readonly number[];
}

export type Activation = "silu" | "sigmoid" | "tanh" | "relu" | "leaky_relu" | "gelu" | "gelu_tanh";

/** What every norm does last. `"webgl"` refuses these. */
interface Epilogue {
  /** Applied after the weight and the bias. */
  readonly activation?: Activation | null;
  /** Of `"leaky_relu"`. The default is 0.01. */
  readonly negativeSlope?: number;
  /** Of y: float32 from 16 bits, or 16 bits from float32. The default is x's. */
  readonly dtype?: "float16" | "bfloat16" | "float32" | "float64" | null;
}

interface Scaled extends CallOptions, Epilogue {
  /** Of x's dtype or float32. */
  readonly weight?: Tensor | null;
  /** The default is 1e-5. */
  readonly eps?: number;
  /** Resolve to y and its statistics, by name. */
  readonly returnStats?: boolean;
}

interface Affine extends Scaled {
  readonly bias?: Tensor | null;
}

interface Offset {
  /** Added to the weight. */
  readonly weightOffset?: number;
}

interface Residual {
  readonly residual: Tensor;
  /** Receives y and the sum. Either may be x or the residual. */
  readonly out?: readonly [Tensor, Tensor];
}

export interface LpNormalizeOptions extends CallOptions, Epilogue, Axes, Out {
  /** The default is 2. */
  readonly p?: 1 | 2;
  /** The least divisor. The default is 0. */
  readonly eps?: number;
}

export interface LrnOptions extends CallOptions, Out {
  readonly size: number;
  /** The default is 1e-4. */
  readonly alpha?: number;
  /** The default is 0.75. */
  readonly beta?: number;
  /** The default is 1. */
  readonly bias?: number;
  /** The default is 1. */
  readonly axis?: number;
  /** Whether an even window takes its extra channel above (the default) or below. */
  readonly evenWindow?: "onnx" | "torch";
}

export interface LayerNormOptions extends Affine, Axes, Out {}

export interface NormalizeOptions extends LayerNormOptions {
  readonly mean: Tensor;
  readonly variance: Tensor;
}

export interface MomentsOptions extends CallOptions, Axes {
  /** The default is float64 on `"wasm"`, and float32 on `"webgpu"`, which has no float64. */
  readonly dtype?: "float32" | "float64";
}

export interface MergeMomentsOptions extends CallOptions {
  readonly variances: Tensor;
  /** One for each part, or a tensor with one for each mean. */
  readonly counts: readonly number[] | Tensor;
}

export interface RmsNormOptions extends Scaled, Offset, Axes, Out {}

export interface AddLayerNormOptions extends Affine, Axes, Residual {}

export interface AddRmsNormOptions extends Scaled, Offset, Axes, Residual {}

export interface InstanceNormOptions extends Affine, Out {}

export interface GroupNormOptions extends InstanceNormOptions {
  readonly groups: number;
}

export interface BatchNormOptions extends InstanceNormOptions {
  /** Give both, or neither for the batch's own. */
  readonly mean?: Tensor | null;
  readonly variance?: Tensor | null;
}

export interface MeanVarianceNormalizeOptions extends CallOptions, Epilogue, Out {
  /** The default is [0, 2, 3]. */
  readonly axis?: number | readonly number[];
}

type Keys<O> = O extends unknown ? keyof O : never;

/** The constraint on options O that they be `Known`, with no other key. */
export type Only<O, Known> = Known & Record<Exclude<Keys<O>, keyof Known>, never>;

/** Unlike `options?: O`, it keeps `undefined` in O if the argument may be that. */
export type Optional<O> = [] | [options: O];

// Each type below distributes over the values that an option may have, `undefined` included.
type Option<O, Name> = O extends unknown ? (Name extends keyof O ? O[Name] : undefined) : never;

type Beside<X> = X extends GpuTensor ? GpuResult : CpuResult;

type Unplaced<X, Encoder> = Encoder extends undefined ? Beside<X> : GpuResult;

type Placed<Output, Otherwise> = Output extends "cpu"
  ? CpuResult
  : Output extends "gpu"
    ? GpuResult
    : Otherwise;

/** A new result of a call on X with the options O. */
export type Fresh<X, O> = Placed<Option<O, "output">, Unplaced<X, Option<O, "encoder">>>;

type GivenOr<Given, Otherwise> = Given extends Tensor ? Given : Otherwise;

export type Y<X, O> = GivenOr<Option<O, "out">, Fresh<X, O>>;

type If<Flag, Then, Else> = Flag extends true ? Then : Else;

/** `Plain`, or with `returnStats` the results `Named` and the statistics `Stats`. */
type WithStats<X, O, Stats extends string, Plain, Named> = If<
  Option<O, "returnStats">,
  Named & Record<Stats, Fresh<X, O>>,
  Plain
>;

export type Normalized<X, O, Stats extends string> = WithStats<
  X,
  O,
  Stats,
  Y<X, O>,
  { y: Y<X, O> }
>;

type Pair<X, O, Given = Option<O, "out">> = Given extends readonly [infer First, infer Second]
  ? { y: First; sum: Second }
  : { y: Fresh<X, O>; sum: Fresh<X, O> };

export type Added<X, O, Stats extends string> = WithStats<X, O, Stats, Pair<X, O>, Pair<X, O>>;

interface OfType<DType, Data> {
  readonly dtype: DType;
  readonly data: Data;
}

/** With no `dtype`, the back end decides. */
type Statistic<Result, Chosen> = Result extends GpuResult
  ? Result & { readonly dtype: "float32" }
  : Result &
      (
        | (Chosen extends "float64" ? never : OfType<"float32", Float32Array>)
        | (Chosen extends "float32" ? never : OfType<"float64", Float64Array>)
      );

export type Moments<X, O> = Record<"mean" | "variance", Statistic<Fresh<X, O>, Option<O, "dtype">>>;
