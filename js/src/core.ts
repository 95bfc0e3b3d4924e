// An instance of the WebAssembly module: validation, the WebGPU planner and the CPU kernels.
import embedded from "normkit:wasm";
import { at, readReply, Reader, type Reply } from "./reply.js";
import { ERROR_CODES, fail, NormkitError } from "./errors.js";
import { addText, bytesOf, type Request } from "./request.js";

export const BACKENDS = ["wasm", "webgpu", "webgl"] as const;

export type Backend = (typeof BACKENDS)[number];

type Question = "reach" | "begin" | "run" | "check_node" | "configure" | "settle" | "source";

type Exports = Record<`normkit_${Question}`, () => number> & {
  readonly memory: WebAssembly.Memory;
  _initialize(): void;
  normkit_request(words: number): number;
  normkit_end(): void;
};

const decoder = new TextDecoder();
let compiled: Promise<WebAssembly.Module> | undefined;

async function compile(): Promise<WebAssembly.Module> {
  const text = atob(embedded);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return WebAssembly.compile(await new Response(stream).arrayBuffer());
}

export class Core {
  readonly #exports: Exports;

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
  ask(operation: string, question: Question, words: readonly number[]): Reader {
    const exhausted = (): never => fail("out_of_memory", operation, "out of WebAssembly memory");
    // Addresses from 2 GiB arrive as negative numbers.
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

  /** Frees the buffers of the call once `act` has returned. */
  during<T>(act: () => T): T {
    try {
      return act();
    } finally {
      this.#exports.normkit_end();
    }
  }

  /** Runs a request on the CPU, or works out its steps on a GPU. Only within `during`. */
  run<Step>(request: Request, backend: Backend, readStep: (words: Reader) => Step): Reply<Step> {
    const { operation, regions, tensors } = request;
    const onGpu = tensors.find((tensor) => tensor?.window.isOnGpu);
    if (onGpu !== undefined && backend !== "webgpu") {
      fail(
        "invalid_value",
        operation,
        `${onGpu.name} is a GPUBuffer, but the back end is ${backend}`,
      );
    }
    const words: number[] = [];
    addText(words, operation);
    words.push(BACKENDS.indexOf(backend));
    for (const region of regions) {
      const isExpendable = backend === "wasm" && region.tensors === 1 && !region.isWritten;
      words.push(region.end - region.begin, Number(isExpendable));
    }
    const addresses = this.ask(operation, "begin", words);
    for (const region of backend === "wasm" ? regions : []) {
      const address = addresses.number();
      if (region.isRead) new Uint8Array(this.memory, address).set(bytesOf(region));
    }
    return readReply(this.ask(operation, "run", request.words), readStep);
  }
}
