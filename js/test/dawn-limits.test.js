// Long groups, on devices whose limits are not the defaults.
import assert from "node:assert/strict";
import { test } from "node:test";
import { init } from "normkit";
import { lacks, requestAdapter, requestDevice } from "./support/dawn.js";
import { sample } from "./support/tensors.js";

const options = { skip: await lacks([]), timeout: 300_000 };

/** Each has the number of neighbouring elements in a group. */
const CALLS = [
  ["layerNorm", [2, 50257], 50257],
  ["instanceNorm", [1, 3, 227, 227], 227 * 227],
  ["batchNorm", [1, 64, 147, 147], 147 * 147],
];

function checkGroup(x, y, what) {
  const mean = x.reduce((sum, value) => sum + value, 0) / x.length;
  const variance = x.reduce((sum, value) => sum + (value - mean) ** 2, 0) / x.length;
  const wrong = x.findIndex((value, i) => {
    const exact = (value - mean) / Math.sqrt(variance + 1e-5);
    return !(Math.abs(y[i] - exact) <= 4e-6 * Math.max(1, Math.abs(exact)));
  });
  assert.equal(wrong, -1, `${what} gives ${y[wrong]} for element ${wrong} of a group`);
}

/** In one encoder, where a pipeline beyond the limits would void every call. */
async function checkCalls(nk, calls) {
  const encoder = nk.device.createCommandEncoder();
  const recorded = [];
  for (const [method, shape, length] of calls) {
    const x = sample(shape);
    recorded.push({ method, length, x, y: await nk[method](x, { encoder }) });
  }
  nk.device.queue.submit([encoder.finish()]);
  for (const { method, length, x, y } of recorded) {
    const { data } = await nk.download(y);
    for (let at = 0; at < data.length; at += length) {
      checkGroup(x.data.subarray(at, at + length), data.subarray(at, at + length), method);
    }
  }
}

test("a device may have more invocations than its workgroup memory suits", options, async (t) => {
  const raised = ["maxComputeInvocationsPerWorkgroup", "maxComputeWorkgroupSizeX"];
  const device = await requestDevice([], raised);
  t.after(() => device.destroy());
  await checkCalls(await init({ device }), CALLS);
});

test("init asks for the adapter's workgroup memory", options, async (t) => {
  const usual = Object.getOwnPropertyDescriptor(globalThis, "navigator");
  const value = { gpu: { requestAdapter } };
  Object.defineProperty(globalThis, "navigator", { value, configurable: true });
  const nk = await init({ backend: "webgpu" }).finally(() => {
    delete globalThis.navigator;
    if (usual) Object.defineProperty(globalThis, "navigator", usual);
  });
  t.after(() => nk.dispose());
  const { maxComputeWorkgroupStorageSize } = (await requestAdapter()).limits;
  assert.equal(nk.device.limits.maxComputeWorkgroupStorageSize, maxComputeWorkgroupStorageSize);
  await checkCalls(nk, CALLS.slice(0, 1));
});

test("a device may have small workgroups", options, async (t) => {
  const device = await requestDevice();
  t.after(() => device.destroy());
  const limits = { maxComputeInvocationsPerWorkgroup: 64 };
  for (const name in device.limits) limits[name] ??= device.limits[name];
  Object.defineProperty(device, "limits", { value: limits });
  await checkCalls(await init({ device }), CALLS.slice(0, 1));
});
