// Turns what a back end has computed into the caller's tensors.
import { bytesOf, classFor, destroyedBuffers, type Elements, type GivenTensor } from "./given.js";
import { at, type Result } from "./reply.js";
import type { Request } from "./request.js";
import { ELEMENT_BYTES, type HeapBuffer, type ResidentResult } from "./tensor.js";

/** y, if that is all. Otherwise the results by name, in the operator's order. */
export type Results = object;

export function gather(
  results: readonly Result[],
  make: (result: Result, number: number) => object,
): Results {
  const first = results[0];
  if (results.length === 1 && first?.name === "y") return make(first, 0);
  const tensors: Record<string, object> = {};
  // The parts of a quantized y are named like `y.values`.
  const isQuantized = first?.name === "y.values";
  const parts: Record<string, object> = {};
  if (isQuantized) tensors.y = parts;
  results.forEach((result, i) => {
    const { name } = result;
    if (isQuantized && name.startsWith("y.")) parts[name.slice(2)] = make(result, i);
    else tensors[name] = make(result, i);
  });
  return isQuantized && Object.keys(tensors).length === 1 ? parts : tensors;
}

/** Copies a tensor's elements, and not what lies between them. */
function copyElements(result: Result, from: Uint8Array, to: Uint8Array): void {
  const element = ELEMENT_BYTES[result.dtype];
  if (result.size * element === from.length) {
    to.set(from);
    return;
  }
  const axes = result.shape
    .map((length, axis) => ({ length, step: Math.abs(at(result.strides, axis)) * element }))
    .filter(({ length }) => length > 1)
    .sort((a, b) => b.step - a.step);
  let run = element;
  while (axes.at(-1)?.step === run) run *= axes.pop()?.length ?? 1;
  const walk = (depth: number, start: number): void => {
    const axis = axes[depth];
    if (axis !== undefined) {
      for (let i = 0; i < axis.length; i++) walk(depth + 1, start + i * axis.step);
    } else if (run > 64) {
      to.set(from.subarray(start, start + run), start);
    } else {
      for (let i = start; i < start + run; i++) to[i] = from[i] ?? 0;
    }
  };
  walk(0, 0);
}

/** The caller's own tensor, if the result is written into one. */
export function givenFor(request: Request, result: Result): GivenTensor | undefined {
  return result.argument < 0 ? undefined : request.tensors[result.argument];
}

/** `bytes` are those from the result's `begin` to its `end`. */
export function writeGiven(given: GivenTensor, result: Result, bytes: Uint8Array): void {
  if (result.size > 0) copyElements(result, bytes, bytesOf(given));
}

// A plan outlives its call, so each result gets lists of its own, which the caller may change.

export function newCpuResult(result: Result, data: Elements): object {
  const { shape, strides, isRowMajor, dtype, origin, begin } = result;
  const tensor = isRowMajor
    ? { data, shape: shape.slice(), dtype }
    : { data, shape: shape.slice(), strides: strides.slice(), dtype };
  return origin === begin ? tensor : { ...tensor, byteOffset: origin - begin };
}

/** `bytes` are as for `writeGiven`, and are copied. */
export function cpuResult(
  request: Request,
  result: Result,
  bytes: Uint8Array,
  prefersBits: boolean,
): object {
  const given = givenFor(request, result);
  if (given === undefined) {
    const Class = classFor(result.dtype, prefersBits);
    return newCpuResult(result, new Class(bytes.slice().buffer));
  }
  writeGiven(given, result, bytes);
  return given.value as object;
}

/** What is in `dependents` by then is destroyed with it. */
export function residentResult(
  result: Result,
  buffer: GPUBuffer | HeapBuffer,
  dependents: readonly WeakRef<GPUBuffer>[] = [],
): ResidentResult {
  const tensor = {
    buffer,
    shape: result.shape.slice(),
    dtype: result.dtype,
    logicalDtype: result.dtype,
    storageDtype: result.dtype,
    byteOffset: result.origin,
    byteLength: result.end - result.begin,
    size: result.size,
    destroyed: false,
    destroy(): void {
      tensor.destroyed = true;
      destroyedBuffers.add(buffer);
      buffer.destroy();
      for (const each of dependents) each.deref()?.destroy();
    },
  };
  return result.isRowMajor ? tensor : Object.assign(tensor, { strides: result.strides.slice() });
}
