// Turns what a back end has computed into the caller's tensors.
import { at, type Result } from "./reply.js";
import { bytesOf, type Request } from "./request.js";
import {
  ELEMENT_BYTES,
  type CpuTensor,
  type DType,
  type GpuResult,
  type Layout,
  type Tensor,
} from "./tensor.js";

function layoutOf({ shape, strides, isRowMajor }: Result): Layout {
  return isRowMajor ? { shape } : { shape, strides };
}

function viewAs(dtype: DType, bytes: ArrayBuffer, prefersBits: boolean): CpuTensor["data"] {
  switch (dtype) {
    case "float32":
      return new Float32Array(bytes);
    case "float64":
      return new Float64Array(bytes);
    case "int32":
      return new Int32Array(bytes);
    case "int64":
      return new BigInt64Array(bytes);
    default:
      return dtype === "float16" && !prefersBits && "Float16Array" in globalThis
        ? new Float16Array(bytes)
        : new Uint16Array(bytes);
  }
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
export function givenFor(request: Request, result: Result): Tensor | undefined {
  return request.arguments[result.argument]?.value as Tensor | undefined;
}

/** `bytes` are those from the result's `begin` to its `end`, and are copied. */
export function cpuResult(
  request: Request,
  result: Result,
  bytes: Uint8Array,
  prefersBits: boolean,
): Tensor {
  const given = givenFor(request, result);
  if (given !== undefined) {
    const region = bytesOf(at(request.regions, result.buffer));
    if (result.size > 0) copyElements(result, bytes, region.subarray(result.begin, result.end));
    return given;
  }
  const { dtype, origin, begin } = result;
  const tensor = {
    data: viewAs(dtype, bytes.slice().buffer, prefersBits),
    ...layoutOf(result),
    dtype,
  };
  return origin === begin ? tensor : { ...tensor, byteOffset: origin - begin };
}

/** What is in `dependents` by then is destroyed with it. */
export function gpuResult(
  result: Result,
  buffer: GPUBuffer,
  dependents: readonly WeakRef<GPUBuffer>[],
): GpuResult {
  const tensor = {
    buffer,
    ...layoutOf(result),
    dtype: result.dtype,
    logicalDtype: result.dtype,
    storageDtype: result.dtype,
    byteOffset: result.origin,
    byteLength: result.end - result.begin,
    size: result.size,
    destroyed: false,
    destroy(): void {
      tensor.destroyed = true;
      buffer.destroy();
      for (const each of dependents) each.deref()?.destroy();
    },
  };
  return tensor;
}
