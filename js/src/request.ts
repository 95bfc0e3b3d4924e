// Writes a call's arguments down for the core, whatever they are. core/arguments.cpp judges them.
import type { Backend, Core, Word } from "./core.js";
import { classOf, describe, fail } from "./errors.js";
import { isNumberList, locate, looksLikeTensor, type GivenTensor, type Region } from "./given.js";
import { DTYPES } from "./tensor.js";

/** The numbers of `Value::Kind`. */
const Kind = { number: 0, flag: 1, text: 2, list: 3, tensor: 4, other: 5, group: 6 } as const;

/** What becomes of a region. The core lets a result replace a copy that is expendable. */
const Use = { resident: 0, copied: 1, expendable: 2 } as const;

/** An object of options of its own, such as `rope`. */
export function isGroup(value: unknown): value is Readonly<Record<string, unknown>> {
  if (typeof value !== "object" || value === null) return false;
  return !looksLikeTensor(value) && classOf(value) === "Object";
}

function addList(words: Word[], list: readonly number[]): void {
  words.push(list.length);
  for (const number of list) words.push(number);
}

function overlap(a: Region, b: Region): boolean {
  return a.memory === b.memory && a.begin < b.end && b.begin < a.end;
}

function union(a: Region, b: Region): Region {
  const isSame = a.begin === b.begin && a.end === b.end;
  const first = Math.min(a.begin, b.begin);
  return {
    place: a.place,
    memory: a.memory,
    begin: isSame ? first : first - (first % 8), // So that each keeps its alignment.
    end: Math.max(a.end, b.end),
    array: isSame ? a.array : undefined,
    Class: a.Class,
    tensors: a.tensors + b.tensors,
    isRead: a.isRead || b.isRead,
    isWritten: a.isWritten || b.isWritten,
  };
}

/**
 * The core learns of a call only its `words`, which hold no address and no element. So requests
 * with equal words have the same plan.
 */
export class Request {
  /** The core's name for an operator, or the type of an ONNX node. */
  readonly operation: string;
  /** For each argument. */
  readonly tensors: (GivenTensor | undefined)[] = [];
  /** The first of the core's buffers. */
  readonly regions: Region[] = [];
  /** The operation and its arguments, then from `regionsAt` the list of regions. */
  readonly words: Word[];
  regionsAt = 0;
  readonly #core: Core;
  readonly #backend: Backend;

  /** `opset` marks an ONNX node. */
  constructor(core: Core, backend: Backend, operation: string, opset = -1) {
    this.operation = operation;
    this.words = [operation, opset];
    this.#core = core;
    this.#backend = backend;
  }

  /** An argument that is `undefined` or `null` is left out. */
  add(name: string, value: unknown, isOutput = false): this {
    if (value === undefined || value === null) return this;
    const { words } = this;
    let tensor: GivenTensor | undefined;
    if (typeof value === "number" || typeof value === "boolean") {
      words.push(name, typeof value === "number" ? Kind.number : Kind.flag, 1, Number(value));
    } else if (typeof value === "string") {
      words.push(name, Kind.text, value);
    } else if (looksLikeTensor(value)) {
      tensor = locate(this.#core, this.operation, name, value, isOutput);
      this.#addTensor(tensor);
    } else if (isNumberList(value)) {
      words.push(name, Kind.list);
      addList(words, value);
    } else {
      words.push(name, Kind.other, describe(value));
    }
    this.tensors.push(tensor);
    return this;
  }

  /** The same, but a group is taken apart, and its fields are named like `rope.cos`. */
  addWithFields(name: string, value: unknown, isOutput = false): this {
    if (!isGroup(value)) return this.add(name, value, isOutput);
    this.words.push(name, Kind.group, 0);
    this.tensors.push(undefined);
    for (const [field, each] of Object.entries(value)) this.add(`${name}.${field}`, each, isOutput);
    return this;
  }

  /** Once all arguments have been added: lists the regions, and where each tensor lies in them. */
  finish(): this {
    const { words, regions } = this;
    this.regionsAt = words.length;
    words.push(2 * regions.length);
    for (const { place, begin, end, tensors, isWritten } of regions) {
      const isExpendable = this.#backend === "wasm" && tensors === 1 && !isWritten;
      const use = place !== "host" ? Use.resident : isExpendable ? Use.expendable : Use.copied;
      words.push(end - begin, use);
    }
    for (const tensor of this.tensors) {
      if (tensor === undefined) continue;
      let number = regions.indexOf(tensor);
      if (number < 0) number = regions.findIndex((region) => overlap(region, tensor));
      words.push(number, tensor.begin - (regions[number]?.begin ?? NaN));
    }
    return this;
  }

  #addTensor(tensor: GivenTensor): void {
    const { name, place, dtype, begin, end, origin, array, shape, strides } = tensor;
    if (place === "gpu" && this.#backend !== "webgpu") {
      const problem = `${name} is a GPUBuffer, but the back end is ${this.#backend}`;
      fail("invalid_value", this.operation, problem);
    }
    const { words, regions } = this;
    const length = 5 + shape.length + (strides === undefined ? 0 : 1 + strides.length);
    const fillsRegion = array === undefined ? 0 : 1;
    words.push(
      name,
      Kind.tensor,
      length,
      DTYPES.indexOf(dtype) + 1,
      end - begin,
      origin,
      fillsRegion,
    );
    addList(words, shape);
    if (strides !== undefined) addList(words, strides);

    let region: Region = tensor;
    for (let i = regions.length - 1; i >= 0; i--) {
      const other = regions[i];
      if (other === undefined || !overlap(other, region)) continue;
      region = union(other, region);
      regions.copyWithin(i, i + 1).pop();
      // It has grown, and may now meet one that it missed.
      i = regions.length;
    }
    regions.push(region);
  }
}
