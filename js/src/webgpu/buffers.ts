// The buffers that a WebGPU back end makes, and those that it keeps between calls.
import { fail } from "../errors.js";

/** Node has no global GPUBufferUsage. */
export const Usage = { mapRead: 1, copySrc: 4, copyDst: 8, uniform: 64, storage: 128 };
export const TENSOR_USAGE = Usage.storage | Usage.copySrc | Usage.copyDst;

const QUAD_BYTES = 16;
const SPARE_BYTES = 4096;

/** Holds `contents`, or else so many zeros. */
export function createBuffer(
  device: GPUDevice,
  operation: string,
  usage: number,
  contents: Uint8Array | number,
): GPUBuffer {
  const bytes = typeof contents === "number" ? contents : contents.length;
  const size = Math.max(Math.ceil(bytes / QUAD_BYTES), 1) * QUAD_BYTES;
  const limit = device.limits.maxBufferSize;
  if (size > limit) {
    const needed = `a buffer of ${String(size)} bytes is needed`;
    fail(
      "out_of_memory",
      operation,
      `${needed}, but the device's maxBufferSize is ${String(limit)}`,
    );
  }
  if (typeof contents === "number") return device.createBuffer({ size, usage });
  const buffer = device.createBuffer({ size, usage, mappedAtCreation: true });
  new Uint8Array(buffer.getMappedRange()).set(contents);
  buffer.unmap();
  return buffer;
}

/** A buffer that serves many calls. */
export class Kept {
  readonly #buffer: GPUBuffer;
  readonly size: number;
  /** In a caller's encoder, which may be submitted at any time; only the collector may free it. */
  #isRecorded = false;

  constructor(buffer: GPUBuffer) {
    this.#buffer = buffer;
    this.size = buffer.size;
  }

  use(isRecorded: boolean): GPUBuffer {
    this.#isRecorded ||= isRecorded;
    return this.#buffer;
  }

  letGo(): void {
    if (!this.#isRecorded) this.#buffer.destroy();
  }
}

/** Calls can share these, since the device runs them one after another. */
export class SharedBuffers {
  readonly #device: GPUDevice;
  readonly #kept = new Map<number, Kept>();

  constructor(device: GPUDevice) {
    this.#device = device;
  }

  get(operation: string, number: number, isRecorded: boolean, bytes = SPARE_BYTES): GPUBuffer {
    let kept = this.#kept.get(number);
    if (kept === undefined || kept.size < bytes) {
      const buffer = createBuffer(this.#device, operation, Usage.storage, bytes);
      kept?.letGo();
      this.#kept.set(number, (kept = new Kept(buffer)));
    }
    return kept.use(isRecorded);
  }

  clear(): void {
    for (const kept of this.#kept.values()) kept.letGo();
    this.#kept.clear();
  }
}
