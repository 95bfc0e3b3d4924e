// The back end of the package's own `getKernel`.
import type { Executor } from "./executor.js";
import { createKernel, type Kernel, type GetKernelOptions } from "./kernel.js";
import { open } from "./open.js";

let shared: Executor | Promise<Executor> | undefined;

async function start(): Promise<Executor> {
  try {
    return (shared = (await open(undefined)).executor);
  } catch (error) {
    shared = undefined;
    throw error;
  }
}

function sharedExecutor(): Executor | Promise<Executor> {
  const isUsable = shared instanceof Promise || shared?.isLost === false;
  return isUsable && shared !== undefined ? shared : (shared = start());
}

/** An ONNX operator, such as `"ai.onnx.LRN"`, on the back end that `init()` would choose. */
export function getKernel(id: string, options?: GetKernelOptions): Promise<Kernel> {
  return createKernel(id, options, sharedExecutor);
}

/** Frees the back end that `getKernel` started. Its kernels start another when next called. */
export async function disposeSharedKernelRuntime(): Promise<void> {
  const executor = await shared;
  if (shared === executor) shared = undefined;
  executor?.dispose();
}
