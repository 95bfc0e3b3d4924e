// What the core makes of a request. core/exports.cpp writes it.
import { DTYPES, ELEMENT_BYTES, type DType } from "./tensor.js";

export class Reader {
  readonly #words: Float64Array;
  #next = 0;

  constructor(words: Float64Array) {
    this.#words = words;
  }

  get isDone(): boolean {
    return this.#next === this.#words.length;
  }

  number(): number {
    return this.#words[this.#next++] ?? NaN;
  }

  /** A count, and then that many things. */
  many<T>(read: () => T): T[] {
    const things: T[] = [];
    for (let count = this.number(); count > 0; count--) things.push(read());
    return things;
  }

  list(): number[] {
    return this.many(() => this.number());
  }

  text(): string {
    return String.fromCharCode(...this.list());
  }

  /** A list that holds things until it ends. */
  section<T>(read: (words: Reader) => T): T[] {
    const length = this.number();
    const words = new Reader(this.#words.subarray(this.#next, (this.#next += length)));
    const things: T[] = [];
    while (!words.isDone) things.push(read(words));
    return things;
  }

  /** A view of the module's memory, valid until its next function is called. */
  bytes(): Uint8Array {
    return new Uint8Array(this.#words.buffer, this.number(), this.number());
  }
}

export interface Result {
  readonly name: string;
  /** The number of the argument that it is written into, or -1. */
  readonly argument: number;
  readonly dtype: DType;
  readonly buffer: number;
  /** In its buffer, in bytes: the element at index 0, and the stretch that holds them all. */
  readonly origin: number;
  readonly begin: number;
  readonly end: number;
  readonly shape: readonly number[];
  readonly strides: readonly number[];
  readonly isRowMajor: boolean;
  readonly size: number;
}

export interface Reply<Step> {
  /** The sizes in bytes of the request's regions, then of new results and temporaries. */
  readonly buffers: readonly number[];
  readonly results: readonly Result[];
  readonly scratchBytes: number;
  readonly uniforms: Uint8Array;
  readonly upload: Uint8Array;
  /** What is left for the back end to do. */
  readonly steps: readonly Step[];
}

/** An element that is known to be there. */
export function at<T>(list: readonly (T | undefined)[], index: number): T {
  const element = list[index];
  if (element === undefined)
    throw new Error(`the core named entry ${String(index)}, which is missing`);
  return element;
}

function readResult(words: Reader): Result {
  const name = words.text();
  const argument = words.number();
  const dtype = at(DTYPES, words.number() - 1);
  const buffer = words.number();
  const origin = words.number();
  const shape = words.list();
  const strides = words.list();
  const isRowMajor = words.number() !== 0;
  const size = shape.reduce((product, length) => product * length, 1);
  let begin = origin;
  let end = origin + (size === 0 ? 0 : ELEMENT_BYTES[dtype]);
  for (let axis = 0; axis < shape.length && size > 0; axis++) {
    const reach = (at(shape, axis) - 1) * at(strides, axis) * ELEMENT_BYTES[dtype];
    begin += Math.min(reach, 0);
    end += Math.max(reach, 0);
  }
  return { name, argument, dtype, buffer, origin, begin, end, shape, strides, isRowMajor, size };
}

export function readReply<Step>(words: Reader, readStep: (words: Reader) => Step): Reply<Step> {
  return {
    buffers: words.list(),
    results: words.section(readResult),
    scratchBytes: words.number(),
    uniforms: words.bytes().slice(),
    upload: words.bytes().slice(),
    steps: words.section(readStep),
  };
}
