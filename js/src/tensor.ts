/** In the order of the core's numbers, which start at 1. Wide integers serve only as counts and positions. */
export const DTYPES = [
  "float16",
  "bfloat16",
  "float32",
  "float64",
  "int32",
  "int64",
  "float8_e4m3fn",
  "float8_e5m2",
  "int8",
  "float8_e8m0fnu",
] as const;

export type DType = (typeof DTYPES)[number];

/** Those whose bits a `Uint8Array` holds. */
export type Float8Type = "float8_e4m3fn" | "float8_e5m2" | "float8_e8m0fnu";

export const ELEMENT_BYTES: Record<DType, number> = {
  float16: 2,
  bfloat16: 2,
  float32: 4,
  float64: 8,
  int32: 4,
  int64: 8,
  float8_e4m3fn: 1,
  float8_e5m2: 1,
  int8: 1,
  float8_e8m0fnu: 1,
};

/** `Float16Array`, in a program whose TypeScript libraries have it. */
export type Float16Data = typeof globalThis extends { Float16Array: { prototype: infer T } }
  ? T
  : never;

export type FloatData = Float16Data | Uint16Array | Float32Array | Float64Array;

export interface Layout {
  readonly shape: readonly number[];
  /** In elements, and possibly negative or 0. Without them the tensor is dense and row-major. */
  readonly strides?: readonly number[];
  /** From the start of `data` or `buffer` to the element at index 0 on every axis. */
  readonly byteOffset?: number;
}

export interface CpuTensor<
  Data = FloatData | Int32Array | BigInt64Array | Uint8Array | Int8Array,
> extends Layout {
  readonly data: Data;
  /** Needed only with a `Uint16Array` or a `Uint8Array`, which hold the bits of narrow floats. */
  readonly dtype?: DType;
}

/** A stretch of the memory of a `"wasm"` or `"webgl"` back end. */
export interface HeapBuffer {
  readonly [Symbol.toStringTag]: "HeapBuffer";
  /** In bytes. */
  readonly size: number;
  destroy(): void;
}

/** A tensor in a back end's own memory. */
export interface ResidentTensor<
  Buffer = GPUBuffer | HeapBuffer,
  Type extends DType = DType,
> extends Layout {
  /** A `GPUBuffer` is on the back end's device, with the usage STORAGE, or COPY_SRC for `download`. */
  readonly buffer: Buffer;
  readonly dtype: Type;
}

export type GpuTensor = ResidentTensor<GPUBuffer>;

export type Tensor = CpuTensor | GpuTensor;

/** A tensor of onnxruntime-web or transformers.js, on the CPU or in a `GPUBuffer`. */
export interface RuntimeTensor {
  readonly dims: readonly number[];
  readonly type: string;
  readonly data: unknown;
}

/** Whatever a call takes for a tensor. */
export type AnyTensor = CpuTensor | ResidentTensor | RuntimeTensor;

export interface CpuResult<Data = FloatData, Type extends DType = DType> extends CpuTensor<Data> {
  readonly dtype: Type;
}

/** Its buffer is the caller's to destroy. */
export interface ResidentResult<
  Buffer = GPUBuffer | HeapBuffer,
  Type extends DType = DType,
> extends ResidentTensor<Buffer, Type> {
  readonly byteOffset: number;
  readonly byteLength: number;
  /** The number of elements. */
  readonly size: number;
  /** Both are `dtype`, under the names that `@huggingface/kernels` has. */
  readonly logicalDtype: Type;
  readonly storageDtype: Type;
  readonly destroyed: boolean;
  destroy(): void;
}

export type GpuResult<Type extends DType = DType> = ResidentResult<GPUBuffer, Type>;
