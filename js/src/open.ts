// The choice of a back end.
import { BACKENDS, Core, type Backend } from "./core.js";
import {
  asNormkitError,
  describe,
  fail,
  NormkitError,
  optionsOf,
  refuseUnknown,
} from "./errors.js";
import type { Executor } from "./executor.js";
import { WasmExecutor } from "./wasm.js";
import { openWebGl } from "./webgl/open.js";
import { openWebGpu } from "./webgpu/open.js";

export interface InitOptions {
  /** One back end, or several to try in turn. The default is WebGPU on a GPU, or else `"wasm"`. */
  readonly backend?: Backend | readonly Backend[];
  /** Your own device, which implies `"webgpu"`. It is never destroyed. */
  readonly device?: GPUDevice;
  /** A context for `"webgl"`, which it implies. Calls change its state. */
  readonly context?: WebGL2RenderingContext;
}

export interface Opened {
  readonly executor: Executor;
  readonly skipped: Partial<Record<Backend, string>>;
}

/** WebGL lacks most operators, and its data must travel both ways in every call. */
const AUTOMATIC: readonly Backend[] = ["webgpu", "wasm"];

function candidatesOf({
  backend,
  device,
  context,
  ...others
}: Record<string, unknown>): readonly Backend[] {
  refuseUnknown("init", others, "backend, device and context");
  const listed: unknown[] =
    backend === undefined ? [] : Array.isArray(backend) ? backend : [backend];
  const named = listed.map(
    (name) =>
      BACKENDS.find((each) => each === name) ??
      fail(
        "invalid_value",
        "init",
        `backend is ${describe(name)}, but must be 'webgpu', 'webgl' or 'wasm'`,
      ),
  );
  const brought = [
    {
      name: "device",
      value: device,
      implied: "webgpu",
      method: "createComputePipeline",
      type: "GPUDevice",
    },
    {
      name: "context",
      value: context,
      implied: "webgl",
      method: "texStorage2D",
      type: "WebGL2RenderingContext",
    },
  ] as const;
  for (const { name, value, implied, method, type } of brought) {
    if (value === undefined) continue;
    if (!(method in Object(value))) {
      fail("invalid_type", "init", `${name} is ${describe(value)}, but must be a ${type}`);
    }
    if (named.length === 0) named.push(implied);
    if (!named.includes(implied)) {
      fail(
        "invalid_value",
        "init",
        `${name} is for ${implied}, but the back end is ${named.join(" or ")}`,
      );
    }
  }
  return named.length > 0 ? named : AUTOMATIC;
}

export async function open(given: InitOptions | undefined): Promise<Opened> {
  const candidates = candidatesOf(optionsOf("init", "options", given));
  const core = await Core.load();
  const openers: Record<Backend, () => Executor | Promise<Executor>> = {
    webgpu: () => openWebGpu(core, given?.device, candidates !== AUTOMATIC),
    webgl: () => openWebGl(core, given?.context),
    wasm: () => new WasmExecutor(core),
  };
  const skipped: Opened["skipped"] = {};
  for (const backend of candidates) {
    try {
      return { executor: await openers[backend](), skipped };
    } catch (cause) {
      const error = asNormkitError(cause, "init");
      if (candidates.length === 1) throw error;
      skipped[backend] = error.message.replace("init: ", "");
    }
  }
  throw new NormkitError("unavailable", `init: ${Object.values(skipped).join("; ")}`);
}
