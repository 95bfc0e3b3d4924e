// Runs calls on a WebGL2 context.
import type { Core } from "../core.js";
import { describe, fail } from "../errors.js";
import type { Delivery, Executor } from "../executor.js";
import { Allocation } from "../heap.js";
import { Plans } from "../plans.js";
import { at, type Reply, type Result } from "../reply.js";
import type { Request } from "../request.js";
import { cpuResult, gather, residentResult, type Results } from "../results.js";
import { WasmExecutor } from "../wasm.js";
import { Device } from "./device.js";
import { Job } from "./job.js";
import { download } from "./operands.js";
import { solve } from "./passes.js";
import { readProblem, type Problem } from "./problem.js";

const OPERATORS = ["lrn", "lp_normalize", "layer_norm", "normalize"];
const ONNX_OPERATORS = ["LRN", "LpNormalization", "LayerNormalization"];

function requireOperator(operation: string): void {
  if (![...OPERATORS, ...ONNX_OPERATORS].includes(operation)) {
    fail(
      "unavailable",
      operation,
      `webgl has only lrn, lpNormalize, layerNorm and normalize (in ONNX, ${ONNX_OPERATORS.join(", ")}); ` +
        "webgpu and wasm have every operator",
    );
  }
}

function requireFloat32({ operation, tensors, words }: Request): void {
  const refuse = (subject: string): never =>
    fail(
      "invalid_type",
      operation,
      `${subject}, but webgl has only float32; webgpu and wasm have float16 and bfloat16, and wasm float64`,
    );
  for (const tensor of tensors) {
    // The core refuses a keyword such as `rope` by its name, whatever its tensors are.
    if (tensor === undefined || tensor.name.includes(".")) continue;
    if (tensor.dtype !== "float32") refuse(`${tensor.name} has dtype ${tensor.dtype}`);
  }
  const index = words.indexOf("attribute stash_type");
  // Its kind and its length come between.
  const stashType = index < 0 ? 1 : words[index + 3];
  if (stashType !== 1) refuse(`attribute stash_type is ${describe(stashType)}`);
}

export class WebGlExecutor implements Executor {
  readonly backend = "webgl";
  readonly deviceName: string;
  readonly core: Core;
  readonly requireOperator = requireOperator;
  readonly #device: Device;
  readonly #plans: Plans<Reply<Problem>>;
  /** For what needs no shader. Resident tensors lie in its memory. */
  readonly #cpu: WasmExecutor;
  readonly #ownsContext: boolean;
  /** The calls under way, and the executor itself until it is disposed of. */
  #users = 1;

  constructor(core: Core, gl: WebGL2RenderingContext, deviceName: string, ownsContext: boolean) {
    this.core = core;
    this.deviceName = deviceName;
    this.#device = new Device(gl);
    this.#plans = new Plans((request) => core.plan(request, "webgl", readProblem));
    this.#cpu = new WasmExecutor(core);
    this.#ownsContext = ownsContext;
  }

  get isLost(): boolean {
    return this.#device.isLost;
  }

  prepare({ operation }: Request): never {
    fail("unavailable", operation, "webgl has no synchronous calls; wasm and webgpu have");
  }

  async run(request: Request, delivery: Delivery): Promise<Results> {
    const { operation } = request;
    if (operation === "upload" || operation === "download") return this.#cpu.run(request, delivery);
    requireOperator(operation);
    requireFloat32(request);
    this.#device.requireAlive(operation);
    // There is nothing to compute: the core checks the call, and makes empty groups' statistics NaN.
    if (request.tensors.some((tensor) => tensor?.shape.includes(0)))
      return this.#cpu.run(request, delivery);

    const { steps, results } = this.#plans.for(request);
    const job = new Job(this.#device, operation);
    this.#users++;
    try {
      const outputs = job.submit(() => steps.flatMap((step) => solve(job, request, step)));
      await job.finish();
      const contents = results.map((result) => {
        const index = outputs.findIndex(
          ({ buffer, origin }) => buffer === result.buffer && origin * 4 === result.origin,
        );
        return download(at(outputs, index), result);
      });
      // A lost context reads as zeros, which must not reach the caller's tensors.
      this.#device.requireAlive(operation);
      return gather(results, (result, i) =>
        delivery.output === "resident" && result.argument < 0
          ? this.#keep(operation, result, at(contents, i))
          : cpuResult(request, result, at(contents, i), false),
      );
    } finally {
      job.release();
      this.#leave();
    }
  }

  /** Calls under way still finish. */
  dispose(): void {
    this.#leave();
  }

  #keep(operation: string, result: Result, bytes: Uint8Array): object {
    const buffer = new Allocation(this.core, operation, result.end);
    buffer.bytes(result.begin, result.end).set(bytes);
    return residentResult(result, buffer);
  }

  #leave(): void {
    if (--this.#users !== 0) return;
    this.#device.dispose();
    // Browsers allow only a few contexts at a time.
    if (this.#ownsContext) this.#device.gl.getExtension("WEBGL_lose_context")?.loseContext();
  }
}
