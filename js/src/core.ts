// An instance of the WebAssembly module: validation, the WebGPU planner and the CPU kernels.
import embedded from "normkit:wasm";
import { at, readReply, Reader, type Reply } from "./reply.js";
import { ERROR_CODES, fail, NormkitError } from "./errors.js";
import type { Request } from "./request.js";

export const BACKENDS = ["wasm", "webgpu", "webgl"] as const;

export type Backend = (typeof BACKENDS)[number];

/** A string stands for its length and its bytes. */
export type Word = number | string;

type Question = "plan" | "failure" | "check_node" | "configure" | "settle" | "source";

/** Addresses from 2 GiB arrive as negative numbers. */
type Exports = Record<`normkit_${Question}`, () => number> & {
  readonly memory: WebAssembly.Memory;
  _initialize(): void;
  normkit_request(words: number): number;
  normkit_run(recording: number): number;
  normkit_forget(recording: number): void;
  normkit_allocate(bytes: number): number;
  normkit_release(address: number): void;
};

const encoder = new TextEncoder();
const decoder = new TextDecoder();
let compiled: Promise<WebAssembly.Module> | undefined;

async function compile(): Promise<WebAssembly.Module> {
  const text = atob(embedded);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return WebAssembly.compile(await new Response(stream).arrayBuffer());
}

function spelledOut(words: readonly Word[]): number[] {
  const numbers: number[] = [];
  for (const word of words) {
    if (typeof word === "number") {
      numbers.push(word);
    } else if (/[^ -~]/.test(word)) {
      const bytes = encoder.encode(word);
      numbers.push(bytes.length);
      for (const byte of bytes) numbers.push(byte);
    } else {
      // Encoding costs more than the rest of a small call's plan.
      numbers.push(word.length);
      for (let i = 0; i < word.length; i++) numbers.push(word.charCodeAt(i));
    }
  }
  return numbers;
}

export class Core {
  /** Releases the address that an object was registered with, once that has been collected. */
  readonly unreachable = new FinalizationRegistry<number>((address) => {
    this.release(address);
  });
  readonly #exports: Exports;
  /** All of the memory, or nothing once that has grown. */
  #addresses = new Uint32Array();

  private constructor(exports: Exports) {
    this.#exports = exports;
    exports._initialize();
  }

  static async load(): Promise<Core> {
    try {
      const module = await (compiled ??= compile());
      const imports = { env: { emscripten_notify_memory_growth: () => undefined } };
      return new Core((await WebAssembly.instantiate(module, imports)).exports as Exports);
    } catch (error) {
      const code = error instanceof RangeError ? "out_of_memory" : "unavailable";
      const message = `init: WebAssembly with SIMD and exceptions could not start: ${String(error)}`;
      throw new NormkitError(code, message, { cause: error });
    }
  }

  /** Replaced whenever it grows. */
  get memory(): ArrayBuffer {
    return this.#exports.memory.buffer;
  }

  /** The reply is valid until the next question. */
  ask(operation: string, question: Question, given: readonly Word[]): Reader {
    const words = spelledOut(given);
    const exhausted = (): never => fail("out_of_memory", operation, "out of WebAssembly memory");
    const request = this.#exports.normkit_request(words.length) >>> 0 || exhausted();
    new Float64Array(this.memory, request, words.length).set(words);
    const address = this.#exports[`normkit_${question}`]() >>> 0 || exhausted();
    const length = new DataView(this.memory).getFloat64(address, true);
    const reply = new Reader(new Float64Array(this.memory, address + 8, length));
    const code = reply.number();
    if (code !== 0)
      throw new NormkitError(at(ERROR_CODES, code - 1), decoder.decode(reply.bytes()));
    return reply;
  }

  source(program: number): string {
    return decoder.decode(this.ask("compile", "source", [program]).bytes());
  }

  /** Checks a request, and works out what a back end is to do for it. */
  plan<Step>(request: Request, backend: Backend, readStep: (words: Reader) => Step): Reply<Step> {
    const { operation, words, regionsAt } = request;
    const question = [
      BACKENDS.indexOf(backend),
      words.length - regionsAt,
      ...words.slice(regionsAt),
      ...words.slice(0, regionsAt),
    ];
    return readReply(this.ask(operation, "plan", question), readStep);
  }

  /** Runs a plan of the `"wasm"` back end, on the buffers at these addresses. */
  run(operation: string, recording: number, list: number, buffers: readonly number[]): void {
    if (this.#addresses.length === 0) this.#addresses = new Uint32Array(this.memory);
    const addresses = this.#addresses;
    for (let i = 0; i < buffers.length; i++) addresses[(list >>> 2) + i] = buffers[i] ?? 0;
    if (!this.#exports.normkit_run(recording)) this.ask(operation, "failure", []);
  }

  forget(recording: number): void {
    this.#exports.normkit_forget(recording);
  }

  allocate(operation: string, bytes: number): number {
    const address = bytes < 2 ** 32 ? this.#exports.normkit_allocate(bytes) >>> 0 : 0;
    if (address !== 0) return address;
    fail("out_of_memory", operation, `out of WebAssembly memory for ${String(bytes)} bytes`);
  }

  release(address: number): void {
    this.#exports.normkit_release(address);
  }
}
