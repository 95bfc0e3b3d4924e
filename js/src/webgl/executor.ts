// Runs calls on a WebGL2 context.
import type { Core } from "../core.js";
import { describe, fail } from "../errors.js";
import type { Delivery, Executor, Results } from "../executor.js";
import { at } from "../reply.js";
import { looksLikeTensor, type Request } from "../request.js";
import { cpuResult } from "../results.js";
import { openWasm } from "../wasm.js";
import { Device } from "./device.js";
import { Job } from "./job.js";
import { download } from "./operands.js";
import { solve } from "./passes.js";
import { plan } from "./problem.js";

const OPERATORS = ["lrn", "lp_normalize", "layer_norm", "normalize"];
const ONNX_OPERATORS = ["LRN", "LpNormalization", "LayerNormalization"];

function requireOperator(operation: string): void {
  if (![...OPERATORS, ...ONNX_OPERATORS].includes(operation)) {
    fail(
      "unavailable",
      operation,
      `webgl has only lrn, lpNormalize, layerNorm and normalize (in ONNX, ${ONNX_OPERATORS.join(", ")}); ` +
        "webgpu and wasm have every operator, and webgpu has upload and download",
    );
  }
}

function requireFloat32({ operation, tensors, arguments: given }: Request): void {
  const refuse = (subject: string): never =>
    fail(
      "invalid_type",
      operation,
      `${subject}, but webgl has only float32; webgpu and wasm have float16 and bfloat16, and wasm float64`,
    );
  for (const tensor of tensors) {
    if (tensor && tensor.dtype !== "float32") refuse(`${tensor.name} has dtype ${tensor.dtype}`);
  }
  for (const { name, value } of given) {
    if (name === "attribute stash_type" && value !== 1) refuse(`${name} is ${describe(value)}`);
  }
}

function isEmpty({ arguments: given }: Request): boolean {
  return given.some(
    ({ value }) => looksLikeTensor(value) && (value.shape as readonly number[]).includes(0),
  );
}

export class WebGlExecutor implements Executor {
  readonly backend = "webgl";
  readonly deviceName: string;
  readonly core: Core;
  readonly requireOperator = requireOperator;
  readonly #device: Device;
  readonly #ownsContext: boolean;
  /** The calls under way, and the executor itself until it is disposed of. */
  #users = 1;

  constructor(core: Core, gl: WebGL2RenderingContext, deviceName: string, ownsContext: boolean) {
    this.core = core;
    this.deviceName = deviceName;
    this.#device = new Device(gl);
    this.#ownsContext = ownsContext;
  }

  get isLost(): boolean {
    return this.#device.isLost;
  }

  async run(request: Request, delivery: Delivery): Promise<Results> {
    const { operation } = request;
    requireOperator(operation);
    requireFloat32(request);
    this.#device.requireAlive(operation);
    // There is nothing to compute: the core checks the call, and makes empty groups' statistics NaN.
    if (isEmpty(request)) return openWasm(this.core).run(request, delivery);

    const { steps, results } = plan(this.core, request);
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
      return Object.fromEntries(
        results.map((result, i) => [
          result.name,
          cpuResult(request, result, at(contents, i), false),
        ]),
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

  #leave(): void {
    if (--this.#users !== 0) return;
    this.#device.dispose();
    // Browsers allow only a few contexts at a time.
    if (this.#ownsContext) this.#device.gl.getExtension("WEBGL_lose_context")?.loseContext();
  }
}
