// Tensors that stay in the WebAssembly module's memory. No typed array over that memory is ever
// handed out, so none can be emptied when it grows, or outlive what it shows.
import type { Core } from "./core.js";
import { fail } from "./errors.js";
import type { HeapBuffer } from "./tensor.js";

export class Allocation implements HeapBuffer {
  readonly size: number;
  readonly #core: Core;
  #address: number;

  constructor(core: Core, operation: string, size: number) {
    this.size = size;
    this.#core = core;
    this.#address = core.allocate(operation, size);
    core.unreachable.register(this, this.#address, this);
  }

  get [Symbol.toStringTag](): "HeapBuffer" {
    return "HeapBuffer";
  }

  /** 0 once it is destroyed. */
  get address(): number {
    return this.#address;
  }

  belongsTo(core: Core): boolean {
    return core === this.#core;
  }

  /** Valid until the module's next function is called. */
  bytes(begin: number, end: number): Uint8Array {
    if (this.#address === 0) fail("invalid_value", "out", "it was destroyed during the call");
    return new Uint8Array(this.#core.memory, this.#address + begin, end - begin);
  }

  destroy(): void {
    if (this.#address === 0) return;
    this.#core.unreachable.unregister(this);
    this.#core.release(this.#address);
    this.#address = 0;
  }
}
