// Exhausted memory, lost devices and contexts, and the end of a back end.
import { init } from "normkit";
import { equal, ok, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { float32 } from "../support/tensors.js";

const x = float32([3, 4], [1, 2]);

async function checkWorks(nk) {
  close(nk.backend, await nk.lpNormalize(x), [0.6, 0.8]);
}

/** Takes no memory itself, but its result has this many bytes. */
function repeated(bytes) {
  return { data: x.data, shape: [bytes / 8, 2], strides: [0, 1] };
}

function wasmFaults(test) {
  test("exhausted WebAssembly memory rejects, and the next call works", async ({ nk }) => {
    const message = /^lp_normalize: out of WebAssembly memory for \d+ bytes$/;
    await rejects(nk.lpNormalize(repeated(2 ** 32 - 2 ** 16)), "out_of_memory", message);
    await checkWorks(nk);
  });

  test("the heap grows for a large call, and earlier results survive", async () => {
    const nk = await init({ backend: "wasm" });
    const [earlier, bytes] = [await nk.lpNormalize(x), 2 * nk.heapBytes];
    const { data } = await nk.lpNormalize(repeated(bytes));
    ok(nk.heapBytes > bytes, `the heap has ${nk.heapBytes} bytes`);
    equal([data.byteLength, new Set(data).size], [bytes, 2]);
    close("wasm", earlier, [0.6, 0.8]);
  });

  test("calls reject after dispose", async () => {
    const nk = await init({ backend: "wasm" });
    const kernel = await nk.getKernel("ai.onnx.LpNormalization");
    nk.dispose();
    await rejects(nk.lpNormalize(x), "unavailable", /^lp_normalize: .* disposed of$/);
    await rejects(kernel({ input: x }), "unavailable", /^LpNormalization: .* disposed of$/);
    equal(nk.heapBytes, 0);
  });
}

function webGpuFaults(test) {
  test("the caller's device is used within its limits, and outlives dispose", async (given) => {
    const device = await given.requestDevice();
    (await init({ device })).dispose();
    const nk = await init({ device });
    ok(nk.backend === "webgpu" && nk.device === device, "another device is used");
    const limit = device.limits.maxBufferSize;
    const message = new RegExp(`^lp_normalize: .*maxBufferSize.* ${limit}`);
    await rejects(nk.lpNormalize(repeated(2 * limit)), "out_of_memory", message);
    await checkWorks(nk);
    device.destroy();
  });

  test("a lost device rejects calls, both pending and new", async ({ requestDevice }) => {
    const device = await requestDevice();
    const nk = await init({ device });
    const lost = /^(lp_normalize|init): the WebGPU device is lost/;
    const pending = nk.lpNormalize(x);
    device.destroy();
    await rejects(pending, "device_failure", lost);
    await rejects(nk.lpNormalize(x), "device_failure", lost);
    await rejects(nk.lpNormalize(x, { output: "gpu" }), "device_failure", lost);
    await rejects(init({ device }), "device_failure", lost);
  });
}

function webGlFaults(test) {
  test("a lost context rejects calls, and a new back end works", async () => {
    const context = new OffscreenCanvas(1, 1).getContext("webgl2");
    const nk = await init({ context });
    await checkWorks(nk);
    context.getExtension("WEBGL_lose_context").loseContext();
    await rejects(nk.lpNormalize(x), "device_failure", /^lp_normalize: .*context.* lost/);
    const next = await init({ backend: "webgl" });
    await checkWorks(next);
    next.dispose();
  });
}

export default function faults(test, { backend }) {
  test("a call past 4 GiB rejects, and the next one works", async ({ nk }) => {
    await rejects(nk.lpNormalize(repeated(2 ** 33)), "out_of_memory", /^lp_normalize: .*4 GiB/);
    await checkWorks(nk);
  });

  ({ wasm: wasmFaults, webgpu: webGpuFaults, webgl: webGlFaults })[backend](test);
}
