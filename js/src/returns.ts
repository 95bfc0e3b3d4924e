// The type of what a call on X with the options O gives. Each type here distributes over the values
// that an option may have, `undefined` included.
import type { Accepted, OptionsOf } from "./options.js";
import type {
  AnyTensor,
  CpuResult,
  DType,
  Float16Data,
  Float8Type,
  GpuResult,
  ResidentResult,
  RuntimeTensor,
} from "./tensor.js";

type Option<O, Name> = O extends unknown ? (Name extends keyof O ? O[Name] : undefined) : never;

type FloatType = "float16" | "bfloat16" | "float32" | "float64";

type TypeOfData<Data> = Data extends Float32Array
  ? "float32"
  : Data extends Float64Array
    ? "float64"
    : Data extends Uint16Array
      ? "float16" | "bfloat16"
      : Data extends Float16Data
        ? "float16"
        : Data extends Int32Array | BigInt64Array
          ? never
          : Data extends Uint8Array
            ? Float8Type
            : Data extends Int8Array
              ? "int8"
              : FloatType;

export type TypeOf<X> = X extends { readonly data: infer Data }
  ? TypeOfData<Data>
  : X extends { readonly dtype: infer Type extends DType }
    ? Type
    : never;

/** From TypeScript 5.7, that also says that its buffer is not shared. */
type New<Data> = Data extends { slice(): infer Copy } ? Copy : never;

/** Bits stay bits. Other float16 is a `Float16Array` where there is one, as there is if x is one. */
type Halves<X> = X extends { readonly data: Uint16Array }
  ? Uint16Array
  : X extends { readonly data: Float16Data }
    ? Float16Data
    : Float16Data | Uint16Array;

export type OnCpu<X, Type extends DType> = CpuResult<
  New<
    | ("float32" extends Type ? Float32Array : never)
    | ("float64" extends Type ? Float64Array : never)
    | ("bfloat16" extends Type ? Uint16Array : never)
    | ("float16" extends Type ? Halves<X> : never)
    | ("int8" extends Type ? Int8Array : never)
    | (Type extends Float8Type ? Uint8Array : never)
  >,
  Type
>;

/** Only at run time does a tensor of onnxruntime-web tell where it is. */
type Beside<X, Type extends DType> = X extends { readonly buffer: infer Buffer }
  ? ResidentResult<Buffer, Type>
  : OnCpu<X, Type> | (X extends RuntimeTensor ? GpuResult<Type> : never);

type If<Value, Case, Then, Else> = Value extends Case ? Then : Else;

type Unplaced<X, O, Type extends DType> = If<
  Option<O, "encoder">,
  undefined,
  If<Option<O, "pass">, undefined, Beside<X, Type>, GpuResult<Type>>,
  GpuResult<Type>
>;

/** A new result. */
export type Fresh<
  X,
  O,
  Type extends DType = TypeOf<X>,
  Output = Option<O, "output">,
> = Output extends "cpu"
  ? OnCpu<X, Type>
  : Output extends "gpu"
    ? GpuResult<Type>
    : Output extends "resident"
      ? ResidentResult<ResidentResult["buffer"], Type>
      : Unplaced<X, O, Type>;

type Chosen<Type, Otherwise extends DType> = Type extends DType ? Type : Otherwise;

type Widened<Type, Residual> = Type extends "float16" | "bfloat16"
  ? If<Residual, "float32", "float32", Type>
  : Type;

/** x's type, unless a float32 residual widens it. */
type SumType<X, O, Residual = Option<O, "residual">> = Residual extends AnyTensor
  ? Extract<Widened<TypeOf<X>, TypeOf<Residual>>, DType>
  : TypeOf<X>;

type FreshY<X, O> = Fresh<X, O, Chosen<Option<O, "dtype">, SumType<X, O>>>;

type GivenOr<Given, Otherwise> = Given extends AnyTensor ? Given : Otherwise;

type ScalesType<How> = If<Option<How, "scaleDtype">, "e8m0", "float8_e8m0fnu", "float32">;

/** What takes y's place under the option `quantize: How`. */
export type Quantized<X, O, How = Option<O, "quantize">, Out = undefined> = {
  values: GivenOr<Option<Out, "values">, Fresh<X, O, Chosen<Option<How, "dtype">, never>>>;
} & If<
  Option<How, "scale">,
  AnyTensor,
  { scales?: undefined },
  { scales: GivenOr<Option<Out, "scales">, Fresh<X, O, ScalesType<How>>> }
> &
  If<
    Option<How, "keep">,
    true,
    { unquantized: GivenOr<Option<Out, "unquantized">, FreshY<X, O>> },
    { unquantized?: undefined }
  >;

export type Y<X, O, Out = Option<O, "out">, How = Option<O, "quantize">> = How extends object
  ? Quantized<X, O, How, Out>
  : GivenOr<Out, FreshY<X, O>>;

type StatisticsType<Type> = Type extends "float64" ? "float64" : "float32";

/** `Plain`, or with `returnStats` the results `Named` and the statistics `Stats`. */
type WithStats<X, O, Stats extends string, Plain, Named> = If<
  Option<O, "returnStats">,
  true,
  Named & Record<Stats, Fresh<X, O, StatisticsType<TypeOf<X>>>>,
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
  ? { y: Y<X, O, First>; sum: Second }
  : { y: Y<X, O, undefined>; sum: Fresh<X, O, SumType<X, O>> };

export type Added<X, O, Stats extends string> = WithStats<X, O, Stats, Pair<X, O>, Pair<X, O>>;

/** WebGPU has no float64. */
type Statistic<X, O, Type> = Type extends DType
  ? Exclude<Fresh<X, O, Type>, GpuResult<"float64">>
  : never;

/** With no `dtype`, the back end decides. */
export type Moments<X, O> = Record<
  "mean" | "variance",
  Statistic<X, O, Chosen<Option<O, "dtype">, "float32" | "float64">>
>;

/** By the method's name. */
export interface Returns<X, O> {
  lpNormalize: Y<X, O>;
  layerNorm: Normalized<X, O, "mean" | "rstd">;
  lrn: Y<X, O>;
  normalize: Normalized<X, O, "rstd">;
  moments: Moments<X, O>;
  mergeMoments: Moments<X, O>;
  rmsNorm: Normalized<X, O, "rstd">;
  addLayerNorm: Added<X, O, "mean" | "rstd">;
  addRmsNorm: Added<X, O, "rstd">;
  groupNorm: Normalized<X, O, "mean" | "rstd">;
  instanceNorm: Normalized<X, O, "mean" | "rstd">;
  batchNorm: Normalized<X, O, "mean" | "variance">;
  meanVarianceNormalize: Y<X, O>;
}

type Changed<O, Changes> = O extends object ? Omit<O, keyof Changes> & Changes : Changes;

/** A call that returns its results rather than a promise, and throws a `NormkitError`. */
export interface Prepared<Method extends keyof OptionsOf, X, O> {
  /** On the tensors that it was prepared with, as they are now. */
  (): Returns<X, O>[Method];
  /** On another x, with any options replaced. */
  <Other extends AnyTensor, const Changes extends Partial<Accepted<OptionsOf[Method]>> = object>(
    x: Other,
    changes?: Changes,
  ): Returns<Other, Changed<O, Changes>>[Method];
}
