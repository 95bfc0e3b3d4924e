import type { Core } from "../core.js";
import { fail } from "../errors.js";
import type { Executor } from "../executor.js";
import { WebGpuExecutor } from "./executor.js";

const WANTED_LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupStorageSize",
] as const;

/** Browsers before 2025 have no `info`, or have the flag on the adapter. */
function isSoftware(info: GPUAdapterInfo | undefined, adapter: object = {}): boolean {
  return (
    [info, adapter].some((each) => (each as GPUAdapterInfo | undefined)?.isFallbackAdapter) ||
    /swiftshader|llvmpipe|basic render/i.test([info?.architecture, info?.description].join())
  );
}

async function requestDevice(takesSoftware: boolean): Promise<GPUDevice> {
  const gpu = (globalThis as { navigator?: { gpu?: GPU } }).navigator?.gpu;
  if (gpu === undefined)
    fail("unavailable", "init", "webgpu is unavailable: there is no navigator.gpu");
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (adapter === null) fail("unavailable", "init", "webgpu is unavailable: no adapter was found");
  if (!takesSoftware && isSoftware(adapter.info, adapter)) {
    const problem = "webgpu has only a software adapter, which is slower than wasm";
    fail("unavailable", "init", `${problem}; backend: 'webgpu' takes it`);
  }
  try {
    return await adapter.requestDevice({
      requiredFeatures: adapter.features.has("subgroups") ? ["subgroups"] : [],
      requiredLimits: Object.fromEntries(WANTED_LIMITS.map((name) => [name, adapter.limits[name]])),
    });
  } catch (error) {
    fail("unavailable", "init", `webgpu is unavailable: ${String(error)}`);
  }
}

function isMetal(info: GPUAdapterInfo | undefined): boolean {
  return /apple|metal/i.test([info?.vendor, info?.architecture, info?.description].join());
}

function nameOf(info: GPUAdapterInfo | undefined): string {
  const parts = new Set([info?.vendor, info?.architecture, info?.device].filter(Boolean));
  const name = [...parts].join(" ") || "an unnamed adapter";
  return isSoftware(info) ? `${name} (a software adapter)` : name;
}

/** On the caller's device, within its limits and features, or else on a new one. */
export async function openWebGpu(
  core: Core,
  given: GPUDevice | undefined,
  takesSoftware: boolean,
): Promise<Executor> {
  const device = given ?? (await requestDevice(takesSoftware));
  // Browsers before 2025 have none.
  const info = device.adapterInfo as GPUAdapterInfo | undefined;
  const executor = new WebGpuExecutor(core, device, nameOf(info), given === undefined);
  try {
    await executor.probe(isMetal(info));
  } catch (error) {
    executor.dispose();
    throw error;
  }
  return executor;
}
