/** In the order of the core's numbers, which start at 1. Integers serve only as counts. */
export const DTYPES = ["float16", "bfloat16", "float32", "float64", "int32", "int64"] as const;

export type DType = (typeof DTYPES)[number];

export const ELEMENT_BYTES: Record<DType, number> = {
  float16: 2,
  bfloat16: 2,
  float32: 4,
  float64: 8,
  int32: 4,
  int64: 8,
};

/** `Float16Array`, in a program whose TypeScript libraries have it. */
type Float16Data = typeof globalThis extends { Float16Array: { prototype: infer T } } ? T : never;

export type FloatData = Float16Data | Uint16Array | Float32Array | Float64Array;

export interface Layout {
  readonly shape: readonly number[];
  /** In elements, and possibly negative or 0. Without them the tensor is dense and row-major. */
  readonly strides?: readonly number[];
  /** From the start of `data` or `buffer` to the element at index 0 on every axis. */
  readonly byteOffset?: number;
}

export interface CpuTensor<Data = FloatData | Int32Array | BigInt64Array> extends Layout {
  readonly data: Data;
  /** Needed only with a `Uint16Array`, which holds the bits of float16 or bfloat16. */
  readonly dtype?: DType;
}

export interface GpuTensor extends Layout {
  /** On the back end's device, with the usage STORAGE, or COPY_SRC for `download`. */
  readonly buffer: GPUBuffer;
  readonly dtype: DType;
}

export type Tensor = CpuTensor | GpuTensor;

export interface CpuResult extends CpuTensor<FloatData> {
  readonly dtype: DType;
}

/** Its buffer is the caller's to destroy. */
export interface GpuResult extends GpuTensor {
  readonly byteOffset: number;
  readonly byteLength: number;
  /** The number of elements. */
  readonly size: number;
  /** Both are `dtype`, under the names that `@huggingface/kernels` has. */
  readonly logicalDtype: DType;
  readonly storageDtype: DType;
  readonly destroyed: boolean;
  destroy(): void;
}
