// Dawn for Node. Run as a program, it prints why the tests would skip, or nothing.
import { fileURLToPath } from "node:url";

export const FEATURES = ["shader-f16", "subgroups"];

/** It must outlive its devices. */
let gpu;

export async function requestAdapter() {
  gpu ??= (await import("webgpu")).create([]);
  return gpu.requestAdapter();
}

/** With default limits, but for those that are `raised` to the adapter's. */
export async function requestDevice(requiredFeatures = [], raised = []) {
  const adapter = await requestAdapter();
  const requiredLimits = Object.fromEntries(raised.map((name) => [name, adapter.limits[name]]));
  return adapter.requestDevice({ requiredFeatures, requiredLimits });
}

/** Why there can be no device with these features, or false. */
export async function lacks(features) {
  try {
    const adapter = await requestAdapter();
    if (adapter === null) return "needs a WebGPU adapter for Dawn";
    const missing = features.filter((feature) => !adapter.features.has(feature));
    return missing.length > 0 && `needs a WebGPU adapter with ${missing.join(" and ")}`;
  } catch (error) {
    return `needs Dawn: ${error.message.split("\n")[0]}`;
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log((await lacks(FEATURES)) || "");
