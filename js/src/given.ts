// Finds the memory of a caller's tensor, in whatever form that was given.
import type { Core } from "./core.js";
import { describe, fail } from "./errors.js";
import { Allocation } from "./heap.js";
import { DTYPES, ELEMENT_BYTES, type DType } from "./tensor.js";

export type Fields = Partial<Record<string, unknown>>;

/** What all typed arrays have. */
export interface Elements extends ArrayBufferView {
  readonly [Symbol.toStringTag]: string;
  readonly length: number;
  set(from: Elements): void;
  slice(): Elements;
}

export interface ElementsClass {
  readonly BYTES_PER_ELEMENT: number;
  new (memory: ArrayBufferLike, byteOffset?: number, length?: number): Elements;
}

interface ArrayKind {
  readonly Class: ElementsClass;
  readonly dtypes: readonly DType[];
}

function kind(Class: unknown, ...dtypes: DType[]): ArrayKind {
  return { Class: Class as ElementsClass, dtypes };
}

const HALVES = kind((globalThis as Fields).Float16Array ?? Uint16Array, "float16");
const BITS = kind(Uint16Array, "float16", "bfloat16");
const SINGLES = kind(Float32Array, "float32");
const DOUBLES = kind(Float64Array, "float64");
const WORDS = kind(Int32Array, "int32");
const LONGS = kind(BigInt64Array, "int64");
const FLOAT8_BITS = kind(Uint8Array, "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu");
const BYTES = kind(Int8Array, "int8");

/** By name, since an array of another frame is no instance of this one's classes. */
function kindOf(data: unknown): ArrayKind | undefined {
  if (!ArrayBuffer.isView(data)) return undefined;
  switch ((data as Elements)[Symbol.toStringTag]) {
    case "Float32Array":
      return SINGLES;
    case "Uint16Array":
      return BITS;
    case "Float16Array":
      return HALVES;
    case "Float64Array":
      return DOUBLES;
    case "Int32Array":
      return WORDS;
    case "BigInt64Array":
      return LONGS;
    case "Uint8Array":
      return FLOAT8_BITS;
    case "Int8Array":
      return BYTES;
    default:
      return undefined;
  }
}

/** The class of a new result's `data`. */
export function classFor(dtype: DType, prefersBits: boolean): ElementsClass {
  if (dtype === "float32") return SINGLES.Class;
  if (dtype === "float16") return (prefersBits ? BITS : HALVES).Class;
  return (
    [BITS, DOUBLES, WORDS, LONGS, BYTES].find(({ dtypes }) => dtypes.includes(dtype)) ?? FLOAT8_BITS
  ).Class;
}

/** A stretch of memory, in bytes. Tensors that overlap share one, so that the core sees it too. */
export interface Region {
  readonly place: "host" | "heap" | "gpu";
  readonly memory: ArrayBufferLike | Allocation | GPUBuffer;
  readonly begin: number;
  readonly end: number;
  /** The typed array that is exactly this stretch, if there is one, and its class. */
  readonly array: Elements | undefined;
  readonly Class: ElementsClass | undefined;
  readonly tensors: number;
  readonly isRead: boolean;
  readonly isWritten: boolean;
}

/** Its region is all of a `GPUBuffer`, or else the part of its memory that it reaches. */
export interface GivenTensor extends Region {
  readonly name: string;
  readonly value: unknown;
  readonly dtype: DType;
  readonly shape: readonly number[];
  readonly strides: readonly number[] | undefined;
  /** From `begin` to the element at index 0. */
  readonly origin: number;
}

/** Not for a `GPUBuffer`. */
export function bytesOf({ memory, begin, end }: Region): Uint8Array {
  // An array that has been transferred is empty, and its memory can't be viewed.
  if (begin === end) return new Uint8Array();
  if (memory instanceof Allocation) return memory.bytes(begin, end);
  const host = memory as ArrayBufferLike;
  if (host.byteLength < end) {
    fail("invalid_value", "out", "its array was transferred or shrunk during the call");
  }
  return new Uint8Array(host, begin, end - begin);
}

/** Those of destroyed results. A `GPUBuffer` doesn't tell, nor does a view's copy of the flag. */
export const destroyedBuffers = new WeakSet();

export function isDestroyed(buffer: object): boolean {
  return buffer instanceof Allocation ? buffer.address === 0 : destroyedBuffers.has(buffer);
}

export function isNumberList(value: unknown): value is number[] {
  if (!Array.isArray(value)) return false;
  for (const each of value) if (typeof each !== "number") return false;
  return true;
}

export function looksLikeTensor(value: unknown): value is Fields {
  if (typeof value !== "object" || value === null) return false;
  return "data" in value || ("buffer" in value && !ArrayBuffer.isView(value));
}

export function isBits(data: unknown): boolean {
  return kindOf(data) === BITS;
}

function isGpuBuffer(value: unknown): value is GPUBuffer {
  return typeof value === "object" && value !== null && "mapAsync" in value;
}

function refuse(operation: string, name: string, value: unknown, expected: string): never {
  fail("invalid_type", operation, `${name} is ${describe(value)}, but must be ${expected}`);
}

/** A tensor of onnxruntime-web, or of transformers.js, which wraps one. */
function fromRuntime(operation: string, name: string, value: Fields): Fields {
  const tensor = (value.ort_tensor ?? value) as Fields;
  const { location = "cpu", dims: shape, type: dtype, strides, byteOffset } = tensor;
  // The runtimes' own are dense, but an object written in their form may not be.
  const layout = { shape, dtype, strides, byteOffset };
  // Each of `data` and `gpuBuffer` throws if the tensor is elsewhere.
  if (location === "cpu" || location === "cpu-pinned") return { data: tensor.data, ...layout };
  if (location === "gpu-buffer") return { buffer: tensor.gpuBuffer, ...layout };
  const problem =
    location === "none"
      ? "has been disposed of"
      : `has location ${describe(location)}, but must have 'cpu' or 'gpu-buffer'`;
  fail("invalid_value", operation, `${name} ${problem}`);
}

function chooseType(operation: string, name: string, given: unknown, allowed: readonly DType[]) {
  const dtype = given ?? (allowed.length === 1 ? allowed[0] : undefined);
  for (const each of allowed) if (each === dtype) return each;
  return refuse(operation, `${name}.dtype`, given, allowed.map(describe).join(" or "));
}

/**
 * The bytes that a view reaches, from its element at index 0, so that no others are copied and its
 * plan serves it at any offset.
 */
function reachOf(dtype: DType, shape: readonly number[], strides: readonly number[] | undefined) {
  const element = ELEMENT_BYTES[dtype];
  let [below, above, step] = [0, element, 1];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    const length = shape[axis] ?? NaN;
    if (length <= 0) return { below: 0, above: 0, element };
    const reach = (length - 1) * (strides === undefined ? step : (strides[axis] ?? NaN)) * element;
    if (reach < 0) below -= reach;
    else above += reach;
    step *= length;
  }
  return { below, above, element };
}

/** Checks only what the core can't be told of. `core` is that of the call's back end. */
export function locate(
  core: Core,
  operation: string,
  name: string,
  value: Fields,
  isWritten: boolean,
): GivenTensor {
  const fields =
    value.shape === undefined && "dims" in value ? fromRuntime(operation, name, value) : value;
  const { data, shape, strides, byteOffset } = fields;
  let place: Region["place"], memory: Region["memory"], dtype: DType;
  let array: Elements | undefined, Class: ElementsClass | undefined;
  let begin = 0;
  let bytes: number;
  if (data !== undefined) {
    const found = kindOf(data);
    if (found === undefined) {
      const expected = isGpuBuffer(data)
        ? `given as ${name}.buffer`
        : "a Float32Array, Float64Array, Float16Array or Uint16Array";
      refuse(operation, `${name}.data`, data, expected);
    }
    dtype = chooseType(operation, name, fields.dtype, found.dtypes);
    place = "host";
    array = data as Elements;
    Class = found.Class;
    memory = array.buffer;
    begin = array.byteOffset;
    bytes = array.byteLength;
  } else {
    const { buffer } = fields;
    const isInHeap = buffer instanceof Allocation;
    if (!isInHeap && !isGpuBuffer(buffer)) {
      refuse(operation, `${name}.buffer`, buffer, "a GPUBuffer, or that of a result of upload");
    }
    if (isDestroyed(buffer) || fields.destroyed === true) {
      fail("invalid_value", operation, `${name} has been destroyed`);
    }
    if (isInHeap && !buffer.belongsTo(core)) {
      fail("invalid_value", operation, `${name} belongs to another back end; download it there`);
    }
    dtype = chooseType(operation, name, fields.dtype, DTYPES);
    place = isInHeap ? "heap" : "gpu";
    memory = buffer;
    bytes = buffer.size;
    // Shaders reach only whole words.
    if (!isInHeap) bytes -= bytes % 4;
  }

  if (!isNumberList(shape)) refuse(operation, `${name}.shape`, shape, "an array of numbers");
  if (strides !== undefined && !isNumberList(strides)) {
    refuse(operation, `${name}.strides`, strides, "an array of numbers");
  }
  if (byteOffset !== undefined && typeof byteOffset !== "number") {
    refuse(operation, `${name}.byteOffset`, byteOffset, "a number");
  }
  let origin = byteOffset ?? 0;
  if (strides !== undefined || byteOffset !== undefined) array = undefined;
  if (place !== "gpu" && array === undefined) {
    const { below, above, element } = reachOf(dtype, shape, strides);
    // Any other is left whole, for the core to refuse.
    if (origin % element === 0 && origin >= below && origin + above <= bytes) {
      begin += origin - below;
      bytes = below + above;
      origin = below;
    }
  }
  const end = begin + bytes;
  const isRead = !isWritten;
  return {
    place,
    memory,
    begin,
    end,
    array,
    Class,
    tensors: 1,
    isRead,
    isWritten,
    name,
    value,
    dtype,
    shape,
    strides,
    origin,
  };
}
