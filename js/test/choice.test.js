// Which back end `init` and `getKernel` start, and why.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { disposeSharedKernelRuntime, getKernel, init } from "normkit";
import { rejects } from "./support/assert.js";
import { LACKS_CHROMIUM } from "./support/chromium.js";
import { openPage } from "./support/page.js";
import { float32 } from "./support/tensors.js";

describe("in Node", () => {
  test("the choice is wasm, and skipped says why", async () => {
    const { backend, skipped, deviceName } = await init();
    assert.equal(backend, "wasm");
    assert.match(deviceName, /WebAssembly/);
    assert.deepEqual(skipped, { webgpu: "webgpu is unavailable: there is no navigator.gpu" });
  });

  test("a list is tried in turn", async () => {
    const { backend, skipped } = await init({ backend: ["webgl", "webgpu", "wasm"] });
    assert.deepEqual([backend, Object.keys(skipped)], ["wasm", ["webgl", "webgpu"]]);
    assert.deepEqual((await init({ backend: ["wasm", "webgpu"] })).skipped, {});
  });

  test("a back end that is named is never replaced", async () => {
    await rejects(init({ backend: "webgpu" }), "unavailable", /^init: webgpu is unavailable/);
    await rejects(init({ backend: "webgl" }), "unavailable", /^init: webgl is unavailable/);
    await rejects(init({ backend: ["webgpu", "webgl"] }), "unavailable", /webgpu is .*; webgl is/);
  });

  test("wrong options are refused", async () => {
    const device = { createComputePipeline: undefined };
    await rejects(init({ backend: "cuda" }), "invalid_value", /^init: backend is 'cuda', but/);
    await rejects(
      init({ backend: "wasm", device }),
      "invalid_value",
      /^init: device is for webgpu/,
    );
    await rejects(init({ device: {} }), "invalid_type", /but must be a GPUDevice$/);
    await rejects(init({ context: 1 }), "invalid_type", /but must be a WebGL2RenderingContext$/);
    await rejects(init({ threads: 2 }), "invalid_type", /^init: the option threads is unknown/);
  });

  test("a shared kernel works on after disposeSharedKernelRuntime", async () => {
    const kernel = await getKernel("webgpu-kernels/ai.onnx.LpNormalization", { version: 1 });
    await disposeSharedKernelRuntime();
    const { output } = await kernel({ input: float32([1, 3]) }, { attrs: { p: 1 } });
    assert.deepEqual([kernel.backend, [...output.data]], ["wasm", [0.25, 0.75]]);
  });
});

describe("in Chromium", () => {
  const options = { skip: LACKS_CHROMIUM, timeout: 300_000 };

  async function evaluate(t, webgpu, act) {
    const { page, close } = await openPage({ webgpu });
    t.after(close);
    return page.evaluate(act);
  }

  test("without an adapter the choice is wasm, or webgl if listed", options, async (t) => {
    const found = await evaluate(t, false, async () => {
      // Some platforms have one whatever the flags.
      navigator.gpu.requestAdapter = async () => null;
      const { init } = await import("normkit");
      const opened = [await init(), await init({ backend: ["webgpu", "webgl", "wasm"] })];
      return opened.map(({ backend, skipped }) => [backend, skipped]);
    });
    const skipped = { webgpu: "webgpu is unavailable: no adapter was found" };
    assert.deepEqual(found, [
      ["wasm", skipped],
      ["webgl", skipped],
    ]);
  });

  test("a software adapter is taken only if webgpu is named", options, async (t) => {
    const found = await evaluate(t, true, async () => {
      Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: true });
      const { getKernel, init } = await import("normkit");
      const named = [
        await init({ backend: "webgpu" }),
        await init({ backend: ["webgpu", "wasm"] }),
      ];
      const opened = [await init(), await getKernel("ai.onnx.LRN"), ...named];
      return { chosen: opened.map(({ backend }) => backend), reason: opened[0].skipped.webgpu };
    });
    assert.deepEqual(found.chosen, ["wasm", "wasm", "webgpu", "webgpu"]);
    assert.match(found.reason, /only a software adapter.*backend: 'webgpu' takes it$/);
  });

  test("with a GPU it is webgpu, and shared kernels replace a lost device", options, async (t) => {
    const found = await evaluate(t, true, async () => {
      // SwiftShader stands in for one.
      const info = { isFallbackAdapter: false, architecture: "hardware", description: "" };
      Object.defineProperty(GPUAdapter.prototype, "info", { value: info });
      const { getKernel, init } = await import("normkit");
      const { spy } = await import("/test/support/spy.js");
      const nk = await init();
      nk.dispose();

      const devices = [];
      spy(GPUAdapter.prototype, "requestDevice", (device) => devices.push(device));
      const kernel = await getKernel("webgpu-kernels/ai.onnx.LpNormalization", { version: 1 });
      const first = await devices[0];
      first.destroy();
      await first.lost;
      const input = { data: Float32Array.of(1, 3), shape: [2] };
      const { output } = await kernel({ input }, { attrs: { p: 1 }, output: "gpu" });
      const again = await kernel({ input: output }, { attrs: { p: 1 } });
      const downloaded = await (await init({ device: kernel.device })).download(output);
      return {
        chosen: [nk.backend, kernel.backend, nk.skipped],
        disposed: (await nk.device.lost).reason,
        devices: devices.length,
        thousandths: [...again.output.data, ...downloaded.data].map((y) => Math.round(y * 1000)),
      };
    });
    assert.deepEqual(found, {
      chosen: ["webgpu", "webgpu", {}],
      disposed: "destroyed",
      devices: 2,
      thousandths: [250, 750, 250, 750],
    });
  });
});
