// The buffers that a WebGPU back end makes, and those that it keeps between calls.
import { fail } from "../errors.js";

/** Node has no global GPUBufferUsage. */
export const Usage = { mapRead: 1, copySrc: 4, copyDst: 8, uniform: 64, storage: 128 };
export const TENSOR_USAGE = Usage.storage | Usage.copySrc | Usage.copyDst;

const QUAD_BYTES = 16;
const SPARE_BYTES = 4096;
const MAX_KEPT_UNIFORMS = 64;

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

interface Kept {
  readonly buffer: GPUBuffer;
  /** In a caller's encoder, which may be submitted at any time; only the collector may free it. */
  isRecorded: boolean;
}

function letGo(kept: Kept | undefined): void {
  if (kept?.isRecorded === false) kept.buffer.destroy();
}

function use(kept: Kept, isRecorded: boolean): GPUBuffer {
  kept.isRecorded ||= isRecorded;
  return kept.buffer;
}

function hashOf(words: Int32Array): number {
  let hash = 0;
  for (const word of words) hash = Math.imul(hash ^ word, 0x01000193) ^ (hash >>> 15);
  return hash;
}

export class KeptBuffers {
  readonly #device: GPUDevice;
  /** Calls can share these, since the device runs them one after another. */
  readonly #shared = new Map<number, Kept>();
  /** By their contents, which never change. The last was used last. */
  readonly #uniforms = new Map<number, Kept & { readonly words: Int32Array }>();

  constructor(device: GPUDevice) {
    this.#device = device;
  }

  shared(operation: string, number: number, isRecorded: boolean, bytes = SPARE_BYTES): GPUBuffer {
    let kept = this.#shared.get(number);
    if (kept === undefined || kept.buffer.size < bytes) {
      const buffer = createBuffer(this.#device, operation, Usage.storage, bytes);
      letGo(kept);
      this.#shared.set(number, (kept = { buffer, isRecorded }));
    }
    return use(kept, isRecorded);
  }

  uniforms(operation: string, contents: Uint8Array, isRecorded: boolean): GPUBuffer {
    const words = new Int32Array(contents.buffer);
    const hash = hashOf(words);
    let kept = this.#uniforms.get(hash);
    if (kept?.words.length !== words.length || kept.words.some((word, i) => word !== words[i])) {
      const buffer = createBuffer(this.#device, operation, Usage.uniform, contents);
      letGo(kept);
      kept = { buffer, words, isRecorded };
    }
    this.#uniforms.delete(hash);
    this.#uniforms.set(hash, kept);
    for (const [oldest, evicted] of this.#uniforms) {
      if (this.#uniforms.size <= MAX_KEPT_UNIFORMS) break;
      letGo(evicted);
      this.#uniforms.delete(oldest);
    }
    return use(kept, isRecorded);
  }

  clear(): void {
    for (const kept of [this.#shared, this.#uniforms]) {
      kept.forEach(letGo);
      kept.clear();
    }
  }
}
