// The caller's GPUBuffers and command encoders.
import { equal, ok, rejects } from "../support/assert.js";
import { bufferWith, onCpu, onGpu, readBuffer, Usage } from "../support/gpu.js";
import { close } from "../support/judge.js";
import { spy } from "../support/spy.js";
import { float32, paddingOf, sample, valuesOf } from "../support/tensors.js";

export default function buffers(test, { backend }) {
  if (backend !== "webgpu") {
    test("what needs WebGPU is refused by name", async ({ nk }) => {
      const x = sample([4]);
      const message = new RegExp(`needs webgpu, but the back end is ${backend}$`);
      await rejects(nk.lpNormalize(x, { output: "gpu" }), "unavailable", message);
      await rejects(nk.lpNormalize(x, { encoder: {} }), "unavailable", message);
      await rejects(nk.lpNormalize(x, { pass: {} }), "unavailable", message);
      equal(nk.device, undefined, "nk.device");
    });
    return;
  }

  test("tensors may lie at any offsets of one buffer", async ({ nk }) => {
    const contents = new Float32Array(200).fill(-7);
    contents.set([3, 4, 5, 12], 1);
    const layout = { buffer: bufferWith(nk.device, contents), dtype: "float32", shape: [2, 2] };
    const out = { ...layout, byteOffset: 4 * 131, strides: [3, 1] };
    await nk.lpNormalize({ ...layout, byteOffset: 4 }, { out });
    const y = await onCpu(nk.device, out);
    close(backend, y, [0.6, 0.8, 5 / 13, 12 / 13]);
    equal(paddingOf(y), paddingOf({ ...y, data: contents }), "the rest of the buffer");
  });

  test("a 16-bit out leaves the other half of a word alone", async ({ nk }) => {
    const halves = (...bits) => ({ data: Uint16Array.from(bits), dtype: "float16", shape: [1, 2] });
    const out = onGpu(nk.device, { ...halves(7, 7, 7, 7), byteOffset: 2 });
    await nk.lpNormalize(halves(0x4200, 0x4400), { out });
    const y = await onCpu(nk.device, out);
    close(backend, y, [0.6, 0.8]);
    equal(paddingOf(y), [7, 7], "the padding");
  });

  test("results are where x is, unless output says otherwise", async ({ nk }) => {
    const x = float32([3, 4], [1, 2]);
    const resident = onGpu(nk.device, x);
    for (const y of [await nk.lpNormalize(resident), await nk.lpNormalize(x, { output: "gpu" })]) {
      close(backend, await onCpu(nk.device, y), [0.6, 0.8]);
    }
    close(backend, await nk.lpNormalize(resident, { output: "cpu" }), [0.6, 0.8]);
  });

  test("an upload lies in its buffer as its layout says", async ({ nk }) => {
    const x = { ...sample([12]), shape: [2, 3], strides: [-1, 4], byteOffset: 8 };
    equal(valuesOf(await onCpu(nk.device, await nk.upload(x))), valuesOf(x));
  });

  test("upload takes only what a view reaches, if that is aligned", async ({ nk }) => {
    const view = { ...sample([1000]), shape: [4], byteOffset: 400 };
    const resident = await nk.upload(view);
    equal(resident.buffer.size, 16, "the buffer's size");
    resident.destroy();
    await rejects(nk.upload({ ...view, byteOffset: 2 }), "invalid_value", /multiple of 4$/);
  });

  test("download needs the usage COPY_SRC and no other", async ({ nk }) => {
    const { data, shape } = float32([3, 4]);
    const download = (usage) =>
      nk.download({ buffer: bufferWith(nk.device, data, usage), dtype: "float32", shape });
    equal((await download(Usage.copySrc)).data, data);
    await rejects(download(Usage.storage), "invalid_value", /x.buffer .* must have COPY_SRC$/);
  });

  test("a recorded call's copy of an input is destroyed with its result", async ({ nk }) => {
    const { device } = nk;
    const copies = new Set();
    const undo = spy(device, "createBuffer", (buffer, { usage, mappedAtCreation }) => {
      if (!mappedAtCreation || !(usage & Usage.storage)) return;
      copies.add(buffer);
      spy(buffer, "destroy", () => copies.delete(buffer));
    });
    const encoder = device.createCommandEncoder();
    const y = await nk.lpNormalize(float32([3, 4]), { encoder }).finally(undo);
    equal(copies.size, 1, "the number of copies");
    device.queue.submit([encoder.finish()]);
    y.destroy();
    equal(copies.size, 0, "the number of copies left");
  });

  test("calls in the caller's encoder submit and read back nothing", async ({ nk }) => {
    const { device } = nk;
    const x = onGpu(device, sample([3, 8]));
    const weight = sample([8], 1);
    const chain = async (options) => {
      let y = await nk.layerNorm(x, { weight, ...options });
      // More than the back end keeps plans for.
      for (let i = 0; i < 150; i++) y = await nk.rmsNorm(y, { eps: i / 150, ...options });
      return y;
    };
    const expected = await readBuffer(device, (await chain({})).buffer);

    const traffic = [];
    const undo = [
      spy(device.queue, "submit", () => traffic.push("a submission")),
      spy(device, "createBuffer", ({ usage }) => usage & Usage.mapRead && traffic.push("a read")),
    ];
    const encoder = device.createCommandEncoder();
    const y = await chain({ encoder }).finally(() => undo.forEach((each) => each()));
    equal(traffic, [], "the traffic");
    equal(await readBuffer(device, y.buffer), Array(24).fill(0), "y before it is submitted");
    device.queue.submit([encoder.finish()]);
    equal(await readBuffer(device, y.buffer), expected, "y");
    ok(expected.every(Boolean), "the chain gave zeros");
  });

  test("an encoder stays usable after a refused call", async ({ nk }) => {
    const encoder = nk.device.createCommandEncoder();
    const x = float32([3, 4], [1, 2]);
    await rejects(nk.lpNormalize(x, { encoder, output: "cpu" }), "invalid_value", /read back/);
    await rejects(nk.lpNormalize(x, { encoder, axis: 2 }), "invalid_value", /axis/);
    const y = await nk.lpNormalize(x, { encoder });
    nk.device.queue.submit([encoder.finish()]);
    close(backend, await nk.download(y), [0.6, 0.8]);
  });

  test("unfit buffers are refused", async ({ nk }) => {
    const { data, shape } = sample([1, 2]);
    const x = onGpu(nk.device, { data, shape });
    const unbindable = bufferWith(nk.device, data, Usage.copySrc);
    for (const [changes, code, message] of [
      [{ buffer: unbindable }, "invalid_value", /x.buffer .* must have STORAGE$/],
      [{ byteOffset: 4 }, "invalid_value", /must stay within its 8 bytes$/],
      [{ shape: [1], byteOffset: 2 }, "invalid_value", /align|multiple/],
      [{ dtype: undefined }, "invalid_type", /x.dtype is undefined/],
    ]) {
      await rejects(nk.lpNormalize({ ...x, ...changes }), code, message);
    }
    x.buffer.destroy();
    await rejects(
      nk.lpNormalize(x),
      "device_failure",
      /^lp_normalize: WebGPU reported: .*destroyed/,
    );
    close(backend, await nk.lpNormalize(float32([3, 4], shape)), [0.6, 0.8]);
  });
}
