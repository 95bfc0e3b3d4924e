import type { Core } from "./core.js";
import type { Delivery, Executor, Results } from "./executor.js";
import { at } from "./reply.js";
import type { Request } from "./request.js";
import { cpuResult } from "./results.js";

export function openWasm(core: Core): Executor {
  const run = (request: Request, { prefersBits }: Delivery): Results =>
    core.during(() => {
      const { buffers, results } = core.run(request, "wasm", () => undefined);
      const tensors: Results = {};
      for (const result of results) {
        const start = at(buffers, result.buffer).address + result.begin;
        const bytes = new Uint8Array(core.memory, start, result.end - result.begin);
        tensors[result.name] = cpuResult(request, result, bytes, prefersBits);
      }
      return tensors;
    });
  const deviceName = "WebAssembly SIMD, one thread";
  return { backend: "wasm", deviceName, core, isLost: false, run, dispose: () => undefined };
}
