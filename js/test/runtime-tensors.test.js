// Tensors of onnxruntime-web go in as they are. manual.test.js has those on the GPU.
import assert from "node:assert/strict";
import { test } from "node:test";
import { init } from "normkit";
import { Tensor } from "onnxruntime-web";
import { rejects } from "./support/assert.js";
import { close } from "./support/judge.js";

const nk = await init();
const threeAndFour = () => new Tensor("float32", [3, 4], [1, 2]);

/** As transformers.js does: a proxy for an object that hands on the runtime's fields. */
function wrapped(tensor) {
  const fields = ["dims", "type", "data", "size", "location"].map((name) => [
    name,
    { get: () => tensor[name] },
  ]);
  const prototype = Object.defineProperties({}, Object.fromEntries(fields));
  return new Proxy(Object.assign(Object.create(prototype), { ort_tensor: tensor }), {});
}

for (const [library, wrap] of [
  ["onnxruntime-web", (tensor) => tensor],
  ["transformers.js", wrapped],
]) {
  test(`a tensor of ${library} serves as x, a weight, out and a node's input`, async () => {
    const [x, out] = [wrap(threeAndFour()), wrap(threeAndFour())];
    close("wasm", await nk.lpNormalize(x), [0.6, 0.8]);
    close("wasm", await nk.layerNorm(x, { weight: x, eps: 0 }), [-3, 4]);
    assert.equal(await nk.lpNormalize(x, { out }), out);
    close("wasm", { data: out.data, shape: out.dims }, [0.6, 0.8]);
    close("wasm", await nk.download(await nk.upload(x)), [3, 4]);

    const prepared = nk.prepare("lpNormalize", x);
    x.data.reverse();
    close("wasm", prepared(), [0.8, 0.6]);

    const input = wrap(new Tensor("float16", Uint16Array.of(0x4200, 0x4400), [2]));
    const { output } = await (await nk.getKernel("ai.onnx.LpNormalization"))({ input });
    close("wasm", output, [0.6, 0.8]);
    assert.deepEqual(new Tensor(output.dtype, output.data, output.shape).dims, [2]);
  });

  test(`a tensor of ${library} that can't be used is refused`, async () => {
    const call = (tensor) => nk.lpNormalize(wrap(tensor));
    const gone = threeAndFour();
    gone.dispose();
    await rejects(call(gone), "invalid_value", "lp_normalize: x has been disposed of");
    await rejects(call(new Tensor("uint8", [1], [1])), "invalid_type", /x.dtype is 'uint8'/);
    const onGpu = Tensor.fromGpuBuffer({ mapAsync() {}, size: 4 }, { dims: [1] });
    await rejects(call(onGpu), "invalid_value", /x is a GPUBuffer, but the back end is wasm$/);
    const texture = Tensor.fromTexture({}, { width: 1, height: 1 });
    await rejects(call(texture), "invalid_value", /x has location 'texture', but/);
  });
}

test("an object in the runtimes' form keeps its strides and offset", async () => {
  const data = Float32Array.of(9, 3, 5, 4, 12);
  const x = { data, type: "float32", dims: [2, 2], strides: [1, 2], byteOffset: 4 };
  close("wasm", await nk.lpNormalize(x), [3 / 5, 4 / 5, 5 / 13, 12 / 13]);
});
