// Code as it is written for @huggingface/kernels.
import { equal, ok, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { float32 } from "../support/tensors.js";
import { hasNode } from "./abilities.js";

const LAYER_NORM = "webgpu-kernels/ai.onnx.LayerNormalization";
const LP = "webgpu-kernels/ai.onnx.LpNormalization";

const layerNormInputs = () => ({
  x: float32([1, 1, 5, 5], [1, 4]),
  scale: float32([1, 2, 3, 4]),
  b: float32([4, 4, 4, 4]),
});

export default function kernels(test, { backend }) {
  test("a kernel takes the hub's prefix, version 1 and camelCase names", async ({ nk }) => {
    const kernel = await nk.getKernel(LAYER_NORM, { version: 1 });
    equal([kernel.opId, kernel.backend], ["ai.onnx.LayerNormalization", backend]);
    const results = await kernel(layerNormInputs(), { attrs: { axis: -1, epsilon: 0 } });
    equal(Object.keys(results), ["Y", "Mean", "InvStdDev", "y", "mean", "invStdDev"]);
    const { y, mean, invStdDev } = structuredClone({ ...results });
    close(backend, y, [3, 2, 7, 8]);
    close(backend, mean, [3]);
    close(backend, invStdDev, [0.5]);
  });

  test("a kernel's outputs may be described, or given to write into", async ({ nk }) => {
    const kernel = await nk.getKernel(LAYER_NORM);
    const y = float32([0, 0, 0, 0], [1, 4]);
    const outputs = { y, mean: { shape: [1, 1], dtype: "float32" } };
    const results = await kernel(layerNormInputs(), { attrs: { epsilon: 0 }, outputs });
    ok(results.y === y, "y is not the tensor given");
    close(backend, y, [3, 2, 7, 8]);
    close(backend, results.mean, [3]);
  });

  test("an output that is false is left out, and one that is unfit is refused", async ({ nk }) => {
    const kernel = await nk.getKernel(LAYER_NORM);
    const call = (outputs) => kernel(layerNormInputs(), { outputs });
    equal(Object.keys(await call({ Y: true, Mean: false })), ["Y", "InvStdDev", "y", "invStdDev"]);
    const shape = [1, 4];
    for (const [Y, code, message] of [
      [new Float32Array(4), "invalid_type", /output Y is a Float32Array, but must be a tensor/],
      [shape, "invalid_type", /output Y is an array, but/],
      [1, "invalid_type", /output Y is 1, but/],
      [{}, "invalid_type", /output Y is an object, but/],
      [{ shape: 4 }, "invalid_type", /shape of output Y is 4, but/],
      [{ shape, strides: [4, 1] }, "invalid_type", /strides is unknown/],
      [{ shape: [9] }, "invalid_value", /shape of output Y is \(9,\), but must be \(1, 4\)$/],
      [{ shape, dtype: "float16" }, "invalid_value", /Y is float16, but must be float32$/],
      [false, "invalid_value", /output Y is false, but is required$/],
    ]) {
      await rejects(call({ Y }), code, message);
    }
    await rejects(call(new Map()), "invalid_type", /outputs is a Map, but/);
  });

  test("a kernel takes args only if they are empty", async ({ nk }) => {
    const kernel = await nk.getKernel(LP);
    const input = float32([3, 4]);
    close(backend, (await kernel({ input }, { args: {} })).output, [0.6, 0.8]);
    await rejects(kernel({ input }, { args: { p: 1 } }), "invalid_value", /args has p, but/);
  });

  if (!hasNode(backend, "BatchNormalization")) {
    test("getKernel refuses an operator that the back end lacks", ({ nk }) =>
      rejects(nk.getKernel("ai.onnx.BatchNormalization"), "unavailable", /webgl has only/));
  } else {
    test("the default opset is the newest", async ({ nk }) => {
      const call = async (options) => {
        const kernel = await nk.getKernel("ai.onnx.MeanVarianceNormalization", options);
        return kernel({ x: float32([1, 3]) }, { attrs: { axes: [0], epsilon: 1 } });
      };
      close(backend, (await call()).y, [-0.5, 0.5]);
      await rejects(call({ opset: 28 }), "invalid_value", /attribute epsilon is unknown/);
    });

    test("inputMean stands for input_mean", async ({ nk }) => {
      const kernel = await nk.getKernel("webgpu-kernels/ai.onnx.BatchNormalization");
      const [scale, b, inputMean, inputVar] = [2, 1, 1, 4].map((v) => float32([v, v]));
      const inputs = { x: float32([3, 5], [1, 2]), scale, b, inputMean, inputVar };
      const results = await kernel(inputs, { attrs: { epsilon: 0 } });
      equal(Object.keys(results), ["Y", "y"]);
      close(backend, results.y, [3, 5]);
    });
  }

  test("getKernel refuses a revision, and what it doesn't have", async ({ nk }) => {
    for (const [id, options, message] of [
      [LP, { revision: "main" }, /^getKernel: revision .* the package's version pins the kernels/],
      [LP, { version: 2 }, "getKernel: version is 2, but must be 1"],
      [LP, { expectedOpId: "ai.onnx.LRN" }, /^getKernel: .* but expectedOpId is 'ai.onnx.LRN'$/],
      ["LRN", {}, /^getKernel: the kernel is 'LRN', but must be named like/],
      ["ai.onnx.SkipLayerNormalization", {}, /but must be 'com.microsoft'$/],
      ["ai.onnx.Softmax", {}, /Softmax.*LayerNormalization/],
      ["ai.onnx.RMSNormalization", { opset: 17 }, /^RMSNormalization: .*17/],
    ]) {
      await rejects(nk.getKernel(id, options), "invalid_value", message);
    }
  });

  test("a kernel names the input or attribute that is wrong", async ({ nk }) => {
    const kernel = await nk.getKernel(LAYER_NORM);
    const { x, scale } = layerNormInputs();
    for (const [inputs, attrs, message] of [
      [{ x }, {}, /^LayerNormalization: .*Scale/],
      [{ x, scale, gamma: scale }, {}, /^LayerNormalization: input gamma is unknown/],
      [{ x, X: x, scale }, {}, "LayerNormalization: input X repeats input x"],
      [{ x, scale }, { eps: 1 }, /^LayerNormalization: attribute eps /],
    ]) {
      await rejects(kernel(inputs, { attrs }), "invalid_value", message);
    }
  });

  if (backend !== "webgpu") return;

  test("kernels chain through output: 'gpu'", async ({ nk }) => {
    const [first, second] = await Promise.all([nk.getKernel(LAYER_NORM), nk.getKernel(LP)]);
    const results = await first(layerNormInputs(), { attrs: { epsilon: 0 }, output: "gpu" });
    equal(new Set(Object.values(results)).size, 1, "the number of buffers to destroy");
    const { y } = results;
    equal([y.shape, y.dtype, y.size, y.byteLength, y.destroyed], [[1, 4], "float32", 4, 16, false]);
    equal([y.logicalDtype, y.storageDtype], ["float32", "float32"]);
    ok(first.device === nk.device, "the kernel names another device");
    const { output } = await second({ input: y }, { attrs: { p: 1 } });
    close(backend, output, [0.15, 0.1, 0.35, 0.4]);
    y.destroy();
    const message = "LpNormalization: input input has been destroyed";
    await rejects(second({ input: y }), "invalid_value", message);
  });
}
