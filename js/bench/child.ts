// The process that does the measuring. It answers each message of the supervisor with one.
import { init } from "normkit";
import { measure, type Task } from "./measure.js";
import { loadRuntime, openDevice } from "./peer/runtime.js";
import { messageOf } from "./shared/message.js";

export type BenchBackend = "wasm" | "webgpu";

export interface Setting {
  readonly backend: BenchBackend;
  readonly device: string;
  readonly features: readonly string[];
  readonly peer: string;
  readonly node: string;
}

export type Answer<T> = { readonly value: T } | { readonly error: string };

function answer(work: Promise<unknown>): void {
  work.then(
    (value) => process.send?.({ value }),
    (error: unknown) => process.send?.({ error: messageOf(error) }),
  );
}

async function start(backend: BenchBackend): Promise<Setting> {
  const runtime = await loadRuntime(backend);
  const device = backend === "webgpu" ? await openDevice(runtime) : undefined;
  const normkit = await init({ backend, device });
  process.on("message", (task: Task) => {
    answer(measure(normkit, runtime, task));
  });
  return {
    backend,
    device: normkit.deviceName,
    features: ["shader-f16", "subgroups"].filter((name) => device?.features.has(name)),
    peer: `onnxruntime-web ${runtime.env.versions.web ?? ""}`,
    node: process.version,
  };
}

/** First sends the `Setting`, then a `Row` for each `Task`. */
export function serve(backend: BenchBackend): void {
  process.on("disconnect", () => process.exit());
  answer(start(backend));
}
