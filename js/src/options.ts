// The options of each operator, which core/operators.cpp reads.
import type { AnyTensor, CpuTensor, ResidentTensor } from "./tensor.js";

export interface CallOptions {
  /** Where new results go. By default they are where x is, or on the GPU if the call is recorded. */
  readonly output?: "cpu" | "gpu" | "resident" | undefined;
  /** Records the call here, in a compute pass of its own, instead of submitting it. */
  readonly encoder?: GPUCommandEncoder | undefined;
  /** Records the call in your compute pass, whose pipeline and bind group 0 it replaces. */
  readonly pass?: GPUComputePassEncoder | undefined;
}

interface Out {
  /** Receives y. It may be x itself. */
  readonly out?: CpuTensor | ResidentTensor;
}

interface Axes {
  /** Exactly these axes, counted from the end if negative. The default is -1. */
  readonly axis?: number | readonly number[];
}

export type Activation = "silu" | "sigmoid" | "tanh" | "relu" | "leaky_relu" | "gelu" | "gelu_tanh";

/** activation(array + offset), computed in float32 or wider. */
export interface Operand {
  /** Of x's dtype or float32, and broadcast against x by NumPy's rule. */
  readonly array: AnyTensor;
  readonly offset?: number;
  readonly activation?: Activation | null;
}

/** Turns each pair of columns (a, b) into (a·cos − b·sin, a·sin + b·cos). */
export interface Rope {
  /** Their last axis is half the rotated width. Without `positions` they broadcast against x. */
  readonly cos: AnyTensor;
  readonly sin: AnyTensor;
  /** int32 or int64, which broadcast against x without its last axis, and choose the tables' rows. */
  readonly positions?: AnyTensor | null;
  /** Neighbouring columns are pairs, rather than those that lie half the rotated width apart. */
  readonly interleaved?: boolean;
}

interface QuantizeTo {
  readonly dtype: "float8_e4m3fn" | "float8_e5m2" | "int8";
  /** Gives y too, as `unquantized`. */
  readonly keep?: boolean;
}

interface QuantizeInBlocks extends QuantizeTo {
  /** The columns that share a scale. The default is `"row"`. */
  readonly block?: "row" | 32 | 64 | 128;
  /** `"e8m0"` rounds each scale up to a power of two. The default is `"float32"`. */
  readonly scaleDtype?: "float32" | "e8m0";
  /** The least that a block's largest magnitude counts for. The default is 1e-10. */
  readonly minAmax?: number;
  readonly scale?: null;
}

interface QuantizeByScale extends QuantizeTo {
  /** One float32, which divides all of y. */
  readonly scale: AnyTensor;
  readonly block?: null;
}

export type Quantize = QuantizeInBlocks | QuantizeByScale;

/** Tensors for any of a quantized y's parts. */
export interface QuantizedOut {
  readonly values?: AnyTensor;
  readonly scales?: AnyTensor;
  readonly unquantized?: AnyTensor;
}

/** What every norm does last. `"webgl"` refuses these. */
interface Epilogue {
  /** Multiplies the result of the weight and the bias. */
  readonly scale?: AnyTensor | Operand | null;
  /** Added after the scale. */
  readonly shift?: AnyTensor | Operand | null;
  /** Applied after the shift. */
  readonly activation?: Activation | null;
  /** Of `"leaky_relu"`. The default is 0.01. */
  readonly negativeSlope?: number;
  /** Of y: float32 from 16 bits, or 16 bits from float32. The default is x's, or the sum's. */
  readonly dtype?: "float16" | "bfloat16" | "float32" | "float64" | null;
}

/** Apart from the operators' options, so that a variable of their type gives a y that is a tensor. */
export interface Quantizing {
  /** Over the last axis. `{ values, scales }` then take y's place, in the results and in `out`. */
  readonly quantize?: Quantize | null;
}

interface ScalingX {
  /** Multiplies x first. */
  readonly xScale?: AnyTensor | Operand | null;
}

interface Rotating {
  /** Over the last axis, after the activation. */
  readonly rope?: Rope | null;
}

interface Scaled extends CallOptions, Epilogue {
  /** Of x's dtype or float32. */
  readonly weight?: AnyTensor | null;
  /** The default is 1e-5. */
  readonly eps?: number;
  /** Resolve to y and its statistics, by name. */
  readonly returnStats?: boolean;
}

interface Affine extends Scaled {
  readonly bias?: AnyTensor | null;
}

interface Offset {
  /** Added to the weight. */
  readonly weightOffset?: number;
}

interface Residual extends ScalingX {
  /** Of x's dtype, or float32 beside 16 bits. The sum has its dtype. */
  readonly residual: AnyTensor;
  /** Receives y and the sum. Either may be x or the residual. */
  readonly out?: readonly [CpuTensor | ResidentTensor, CpuTensor | ResidentTensor];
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

export interface LayerNormOptions extends Affine, ScalingX, Rotating, Axes, Out {}

export interface NormalizeOptions extends Affine, Axes, Out {
  readonly mean: AnyTensor;
  readonly variance: AnyTensor;
}

export interface MomentsOptions extends CallOptions, Axes {
  /** The default is float64 on `"wasm"`, and float32 on `"webgpu"`, which has no float64. */
  readonly dtype?: "float32" | "float64";
}

export interface MergeMomentsOptions extends CallOptions {
  readonly variances: AnyTensor;
  /** One for each part, or a tensor with one for each mean. */
  readonly counts: readonly number[] | AnyTensor;
}

export interface RmsNormOptions extends Scaled, Offset, ScalingX, Rotating, Axes, Out {}

export interface AddLayerNormOptions extends Affine, Axes, Residual {}

export interface AddRmsNormOptions extends Scaled, Offset, Axes, Residual {}

export interface InstanceNormOptions extends Affine, Out {}

export interface GroupNormOptions extends InstanceNormOptions {
  readonly groups: number;
}

export interface BatchNormOptions extends InstanceNormOptions {
  /** Give both, or neither for the batch's own. */
  readonly mean?: AnyTensor | null;
  readonly variance?: AnyTensor | null;
}

export interface MeanVarianceNormalizeOptions extends CallOptions, Epilogue, Out {
  /** The default is [0, 2, 3]. */
  readonly axis?: number | readonly number[];
}

/** By the method's name. */
export interface OptionsOf {
  lpNormalize: LpNormalizeOptions & Quantizing;
  layerNorm: LayerNormOptions & Quantizing;
  lrn: LrnOptions;
  normalize: NormalizeOptions;
  moments: MomentsOptions;
  mergeMoments: MergeMomentsOptions;
  rmsNorm: RmsNormOptions & Quantizing;
  addLayerNorm: AddLayerNormOptions & Quantizing;
  addRmsNorm: AddRmsNormOptions & Quantizing;
  groupNorm: GroupNormOptions;
  instanceNorm: InstanceNormOptions;
  batchNorm: BatchNormOptions;
  meanVarianceNormalize: MeanVarianceNormalizeOptions;
}

type Keys<O> = O extends unknown ? keyof O : never;

type AnyOut<Out, Y> = Out extends readonly unknown[] ? readonly [Y, AnyTensor] : Y;

/**
 * `out` may be a tensor of onnxruntime-web too, which an open `Known` doesn't make its result. `Y` is
 * what may receive y.
 */
export type Accepted<Known, Y = AnyTensor | QuantizedOut> = {
  [Name in keyof Known]: Name extends "out"
    ? AnyOut<NonNullable<Known[Name]>, Y> | undefined
    : Known[Name];
};

/** The constraint on options O that they be `Known`, with no other key. */
export type Only<O, Known> = Accepted<
  Known,
  O extends { readonly quantize: object } ? QuantizedOut : AnyTensor
> &
  Record<Exclude<Keys<O>, keyof Known>, never>;

/** Unlike `options?: O`, it keeps `undefined` in O if the argument may be that. */
export type Optional<O> = [] | [options: O];
