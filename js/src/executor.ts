import type { Backend, Core } from "./core.js";
import { asNormkitError, describe, fail } from "./errors.js";
import { Request, type Argument } from "./request.js";
import type { Tensor } from "./tensor.js";

/** How a call hands its results over. */
export interface Delivery {
  /** Where new results go. */
  readonly output: "cpu" | "gpu";
  readonly encoder: GPUCommandEncoder | undefined;
  /** New float16 results are a `Uint16Array` even where there is a `Float16Array`. */
  readonly prefersBits: boolean;
}

/** By name, in the operator's order. */
export type Results = Record<string, Tensor>;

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
  /** Reads its inputs and queues or records all its work before it returns. */
  run(request: Request, delivery: Delivery): Results | Promise<Results>;
  dispose(): void;
}

export interface Call {
  readonly operation: string;
  readonly arguments: readonly Argument[];
  readonly opset?: number;
  readonly output: unknown;
  readonly encoder: unknown;
  readonly prefersBits: boolean;
}

function deliveryOf(backend: Backend, { operation, output, encoder, prefersBits }: Call): Delivery {
  if (output !== "cpu" && output !== "gpu") {
    fail("invalid_value", operation, `output is ${describe(output)}, but must be 'cpu' or 'gpu'`);
  }
  if (backend !== "webgpu" && (output === "gpu" || encoder !== undefined)) {
    const option = encoder === undefined ? "output: 'gpu'" : "encoder";
    fail("unavailable", operation, `${option} needs webgpu, but the back end is ${backend}`);
  }
  if (encoder !== undefined && !("beginComputePass" in Object(encoder))) {
    fail(
      "invalid_type",
      operation,
      `encoder is ${describe(encoder)}, but must be a GPUCommandEncoder`,
    );
  }
  return { output, encoder: encoder as GPUCommandEncoder | undefined, prefersBits };
}

export async function execute(executor: Executor, call: Call): Promise<Results> {
  try {
    const request = new Request(executor.core, call.operation, call.arguments, call.opset);
    return await executor.run(request, deliveryOf(executor.backend, call));
  } catch (error) {
    throw asNormkitError(error, call.operation);
  }
}
