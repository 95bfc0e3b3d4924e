import type { Backend, Core } from "./core.js";
import { describe, fail } from "./errors.js";
import type { Request } from "./request.js";
import type { Results } from "./results.js";

/** How a call hands its results over. */
export interface Delivery {
  /** Where new results go. */
  readonly output: "cpu" | "resident";
  /** At most one of these is set. */
  readonly encoder: GPUCommandEncoder | undefined;
  readonly pass: GPUComputePassEncoder | undefined;
  /** New float16 results are a `Uint16Array` even where there is a `Float16Array`. */
  readonly prefersBits: boolean;
  /** It must not answer with a promise. */
  readonly isSynchronous: boolean;
}

/** A back end on one device. */
export interface Executor {
  readonly backend: Backend;
  /** The adapter, or what else does the work. */
  readonly deviceName: string;
  readonly core: Core;
  readonly device?: GPUDevice;
  readonly isLost: boolean;
  /** Refuses an operator that the back end lacks. */
  requireOperator?(operation: string): void;
  /** Checks and plans a synchronous call, and runs nothing. */
  prepare(request: Request, delivery: Delivery): void;
  /** Reads its inputs and queues or records all its work before it returns. */
  run(request: Request, delivery: Delivery): Results | Promise<Results>;
  dispose(): void;
}

/** The options that say where a call's work and results go, as the caller gave them. */
export interface Destination {
  readonly output?: unknown;
  readonly encoder?: unknown;
  readonly pass?: unknown;
}

function checkGpuOptions(
  backend: Backend,
  operation: string,
  { encoder, pass }: Destination,
): void {
  if (backend !== "webgpu") {
    const option =
      encoder !== undefined ? "encoder" : pass !== undefined ? "pass" : "output: 'gpu'";
    fail("unavailable", operation, `${option} needs webgpu, but the back end is ${backend}`);
  }
  if (encoder !== undefined && pass !== undefined) {
    fail("invalid_value", operation, "encoder and pass are both given, but only one may be");
  }
  const refuse = (name: string, value: unknown, type: string): never =>
    fail("invalid_type", operation, `${name} is ${describe(value)}, but must be a ${type}`);
  if (encoder !== undefined && !("beginComputePass" in Object(encoder))) {
    refuse("encoder", encoder, "GPUCommandEncoder");
  }
  if (pass !== undefined && !("dispatchWorkgroups" in Object(pass))) {
    refuse("pass", pass, "GPUComputePassEncoder");
  }
}

/** New results are resident if the call is recorded or `staysByDefault`, unless `output` says. */
export function deliveryOf(
  backend: Backend,
  operation: string,
  destination: Destination,
  staysByDefault: boolean,
  prefersBits: boolean,
  isSynchronous = false,
): Delivery {
  const { encoder, pass } = destination;
  const isRecorded = encoder !== undefined || pass !== undefined;
  const output = destination.output ?? (isRecorded || staysByDefault ? "resident" : "cpu");
  if (output !== "cpu" && output !== "resident" && output !== "gpu") {
    const expected = "'cpu' or 'gpu', or 'resident' for either back end's memory";
    fail("invalid_value", operation, `output is ${describe(output)}, but must be ${expected}`);
  }
  if (isRecorded || output === "gpu") checkGpuOptions(backend, operation, destination);
  return {
    output: output === "cpu" ? "cpu" : "resident",
    encoder: encoder as GPUCommandEncoder | undefined,
    pass: pass as GPUComputePassEncoder | undefined,
    prefersBits,
    isSynchronous,
  };
}
