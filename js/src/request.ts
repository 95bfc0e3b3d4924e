// Writes a call's arguments down for the core, whatever they are. core/arguments.cpp judges them.
import type { Core } from "./core.js";
import { classOf, describe, fail } from "./errors.js";
import { DTYPES, type DType } from "./tensor.js";

/** The numbers of `Value::Kind`. */
const Kind = { number: 0, flag: 1, text: 2, list: 3, tensor: 4, other: 5 };

const DTYPES_OF_CLASS: Partial<Record<string, readonly DType[]>> = {
  Float16Array: ["float16"],
  Uint16Array: ["float16", "bfloat16"],
  Float32Array: ["float32"],
  Float64Array: ["float64"],
  Int32Array: ["int32"],
  BigInt64Array: ["int64"],
};

export interface Argument {
  readonly name: string;
  readonly value: unknown;
  readonly isOutput?: boolean;
}

/** Where a tensor's `buffer` lies, or the part of its `data` that it reaches, in bytes. */
export interface Window {
  readonly memory: ArrayBufferLike | GPUBuffer;
  readonly isOnGpu: boolean;
  readonly begin: number;
  readonly end: number;
}

/** Windows that overlap share one region, so that the core sees them overlap too. */
export interface Region extends Window {
  readonly tensors: number;
  readonly isRead: boolean;
  readonly isWritten: boolean;
}

export interface GivenTensor {
  readonly name: string;
  readonly dtype: DType;
  readonly window: Window;
  /** The bytes of its `data` that lie before the window. */
  readonly skipped: number;
}

type Fields = Partial<Record<string, unknown>>;

const encoder = new TextEncoder();

export function addText(words: number[], text: string): void {
  // Encoding costs more than the rest of a small call.
  if (/[^ -~]/.test(text)) {
    addList(words, encoder.encode(text));
    return;
  }
  words.push(text.length);
  for (let i = 0; i < text.length; i++) words.push(text.charCodeAt(i));
}

function addList(words: number[], list: ArrayLike<number> & Iterable<number>): void {
  words.push(list.length);
  for (const number of list) words.push(number);
}

function isNumberList(value: unknown): value is number[] {
  return Array.isArray(value) && Array.from(value).every((each) => typeof each === "number");
}

export function looksLikeTensor(value: unknown): value is Fields {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  return "data" in value || "buffer" in value;
}

export function holdsBits(value: unknown): value is Fields {
  return looksLikeTensor(value) && classOf(Object(value.data) as object) === "Uint16Array";
}

function isGpuBuffer(value: unknown): value is GPUBuffer {
  return typeof value === "object" && value !== null && "mapAsync" in value;
}

export function bytesOf(window: Window): Uint8Array {
  return new Uint8Array(window.memory as ArrayBufferLike, window.begin, window.end - window.begin);
}

function cpuWindow(memory: ArrayBufferLike, begin: number, bytes: number): Window {
  // An array that has been transferred is empty, and its memory can't be viewed.
  if (bytes === 0) return { memory: new ArrayBuffer(0), isOnGpu: false, begin: 0, end: 0 };
  return { memory, isOnGpu: false, begin, end: begin + bytes };
}

function isView({ strides, byteOffset }: Fields): boolean {
  return strides !== undefined || byteOffset !== undefined;
}

function contains(region: Window, window: Window): boolean {
  return (
    region.memory === window.memory && region.begin <= window.begin && window.end <= region.end
  );
}

export class Request {
  /** The core's name for an operator, or the type of an ONNX node. */
  readonly operation: string;
  readonly arguments: readonly Argument[];
  /** For each argument. */
  readonly tensors: readonly (GivenTensor | undefined)[];
  /** The first of the core's buffers. */
  readonly regions: Region[] = [];
  readonly words: number[] = [];

  /** An argument that is `undefined` or `null` is left out. `opset` marks an ONNX node. */
  constructor(core: Core, operation: string, given: readonly Argument[], opset = -1) {
    this.operation = operation;
    this.arguments = given.filter(({ value }) => value !== undefined && value !== null);
    this.tensors = this.arguments.map(({ name, value, isOutput = false }) => {
      if (!looksLikeTensor(value)) return undefined;
      const whole = this.#locate(name, value);
      const tensor =
        !whole.window.isOnGpu && isView(value) ? this.#narrow(core, value, whole) : whole;
      this.#cover(tensor.window, isOutput);
      return tensor;
    });
    addText(this.words, operation);
    this.words.push(opset);
    this.arguments.forEach((argument, i) => {
      this.#add(this.words, argument, this.tensors[i]);
    });
  }

  #refuse(name: string, value: unknown, expected: string): never {
    fail("invalid_type", this.operation, `${name} is ${describe(value)}, but must be ${expected}`);
  }

  #locate(name: string, { data, buffer, dtype, destroyed }: Fields): GivenTensor {
    const choose = (allowed: readonly DType[]): DType =>
      allowed.find((each) => each === (dtype ?? (allowed.length === 1 ? each : undefined))) ??
      this.#refuse(`${name}.dtype`, dtype, allowed.map(describe).join(" or "));

    if (data === undefined) {
      if (!isGpuBuffer(buffer)) this.#refuse(`${name}.buffer`, buffer, "a GPUBuffer");
      if (destroyed === true) fail("invalid_value", this.operation, `${name} has been destroyed`);
      // Shaders reach only whole words.
      const end = buffer.size - (buffer.size % 4);
      return {
        name,
        dtype: choose(DTYPES),
        window: { memory: buffer, isOnGpu: true, begin: 0, end },
        skipped: 0,
      };
    }
    const allowed = ArrayBuffer.isView(data) ? DTYPES_OF_CLASS[classOf(data)] : undefined;
    if (!ArrayBuffer.isView(data) || allowed === undefined) {
      const expected = "a Float32Array, Float64Array, Float16Array or Uint16Array";
      this.#refuse(`${name}.data`, data, isGpuBuffer(data) ? `given as ${name}.buffer` : expected);
    }
    const window = cpuWindow(data.buffer, data.byteOffset, data.byteLength);
    return { name, dtype: choose(allowed), window, skipped: 0 };
  }

  /** Windows are copied whole, and a view may reach only a little of a large array. */
  #narrow(core: Core, value: Fields, whole: GivenTensor): GivenTensor {
    const words: number[] = [];
    addText(words, this.operation);
    this.#add(words, { name: whole.name, value }, whole);
    const reach = core.ask(this.operation, "reach", words);
    const [skipped, end] = [reach.number(), reach.number()];
    const { memory, begin } = whole.window;
    const window = cpuWindow(memory as ArrayBufferLike, begin + skipped, end - skipped);
    return { ...whole, window, skipped };
  }

  #cover({ memory, isOnGpu, begin, end }: Window, isWritten: boolean): void {
    // Field by field: in Node 20, spreading into a larger object costs microseconds.
    let region: Region = { memory, isOnGpu, begin, end, tensors: 1, isRead: !isWritten, isWritten };
    for (;;) {
      const { begin, end } = region;
      const at = this.regions.findIndex(
        (other) => other.memory === memory && other.begin < end && begin < other.end,
      );
      const [other] = at < 0 ? [] : this.regions.splice(at, 1);
      if (other === undefined) break;
      const first = Math.min(begin, other.begin);
      region = {
        ...region,
        begin: first - (first % 8), // So that each keeps its alignment.
        end: Math.max(end, other.end),
        tensors: region.tensors + other.tensors,
        isRead: region.isRead || other.isRead,
        isWritten: region.isWritten || other.isWritten,
      };
    }
    this.regions.push(region);
  }

  #add(words: number[], { name, value }: Argument, tensor: GivenTensor | undefined): void {
    addText(words, name);
    if (tensor !== undefined) {
      words.push(Kind.tensor);
      addList(words, this.#fieldsOf(value as Fields, tensor));
    } else if (typeof value === "number" || typeof value === "boolean") {
      words.push(typeof value === "number" ? Kind.number : Kind.flag, 1, Number(value));
    } else if (isNumberList(value)) {
      words.push(Kind.list);
      addList(words, value);
    } else {
      words.push(typeof value === "string" ? Kind.text : Kind.other);
      addText(words, typeof value === "string" ? value : describe(value));
    }
  }

  #fieldsOf(value: Fields, { name, dtype, window, skipped }: GivenTensor): number[] {
    const { shape, strides, byteOffset } = value;
    if (!isNumberList(shape)) this.#refuse(`${name}.shape`, shape, "an array of numbers");
    if (strides !== undefined && !isNumberList(strides)) {
      this.#refuse(`${name}.strides`, strides, "an array of numbers");
    }
    if (byteOffset !== undefined && typeof byteOffset !== "number") {
      this.#refuse(`${name}.byteOffset`, byteOffset, "a number");
    }
    const region = this.regions.findIndex((each) => contains(each, window));
    const fillsWindow = !window.isOnGpu && !isView(value);
    const fields = [
      region,
      window.begin - (this.regions[region]?.begin ?? 0),
      DTYPES.indexOf(dtype) + 1,
      window.end - window.begin,
      (byteOffset ?? 0) - skipped,
      Number(fillsWindow),
    ];
    addList(fields, shape);
    if (strides !== undefined) addList(fields, strides);
    return fields;
  }
}
