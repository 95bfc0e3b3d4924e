// Every back end refuses bad input in the same words.
import { equal, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { float32, sample } from "../support/tensors.js";
import { hasMethod } from "./abilities.js";

const x = sample([2, 4]);

/** A method, x, the options and the message. */
const REFUSALS = {
  invalid_type: [
    ["layerNorm", undefined, {}, "layer_norm: x is missing, but is required"],
    ["layerNorm", x.data, {}, /^layer_norm: x is a Float32Array, but must be a tensor/],
    ["layerNorm", { ...x, data: [1] }, {}, /^layer_norm: x.data is an Array, but must be a Float/],
    ["layerNorm", { data: x.data }, {}, /^layer_norm: x.shape is undefined, but must be an array/],
    ["layerNorm", { ...x, shape: [2.5, 4] }, {}, /^layer_norm: x's shape holds 2.5, but must/],
    ["layerNorm", { ...x, dtype: "float16" }, {}, /x.dtype is 'float16', but must be 'float32'$/],
    ["layerNorm", { ...x, data: new Int32Array(8) }, {}, /^layer_norm: x .*int32/],
    ["layerNorm", x, { eps: "1" }, "layer_norm: eps is '1', but must be a number"],
    ["layerNorm", x, { epsilon: 1 }, /^layer_norm: the option epsilon is unknown; .* eps,/],
    ["layerNorm", x, { "é✓": 1 }, /^layer_norm: the option é✓ is unknown/],
    ["layerNorm", x, 5, "layer_norm: options is 5, but must be an object"],
    ["lrn", x, {}, "lrn: size is missing, but is required"],
    ["lrn", x, { size: 1.5 }, "lrn: size is 1.5, but must be an integer"],
    ["normalize", x, { mean: sample([2]) }, "normalize: variance is missing, but is required"],
  ],
  invalid_value: [
    [
      "layerNorm",
      sample([8, 768]),
      { weight: sample([512]) },
      /^layer_norm: weight has shape \(512,\), but the normalized axes of x \(8, 768\) have shape \(768,\)/,
    ],
    [
      "layerNorm",
      { ...x, shape: [3, 4] },
      {},
      /x has 8 elements, but its shape \(3, 4\) needs 12$/,
    ],
    ["layerNorm", { ...x, shape: [-2, -4] }, {}, /but every length must be at least 0$/],
    ["layerNorm", { ...x, strides: [5, 1] }, {}, /but must stay within its 32 bytes$/],
    ["layerNorm", { ...x, strides: [-4, 1] }, {}, /but must stay within its 32 bytes$/],
    [
      "layerNorm",
      { ...x, strides: [1] },
      {},
      /x has strides \(1,\), but its shape \(2, 4\) needs 2/,
    ],
    ["layerNorm", { ...x, byteOffset: -4 }, {}, /^layer_norm: x has byteOffset -4, but/],
    ["layerNorm", { ...x, shape: [2], byteOffset: 2 }, {}, /but float32 needs a multiple of 4$/],
    ["layerNorm", float32([1], Array(17).fill(1)), {}, /^layer_norm: .*17.*16/],
    ["layerNorm", x, { axis: 2 }, /^layer_norm: axis .*2/],
    ["layerNorm", x, { axis: [1, -1] }, /^layer_norm: axis /],
    ["layerNorm", x, { eps: -1 }, /^layer_norm: eps is -1, but/],
    ["layerNorm", x, { eps: NaN }, /^layer_norm: eps is nan, but/i],
    ["layerNorm", x, { out: sample([4, 2]) }, /^layer_norm: .* has shape \(4, 2\), but/],
    ["layerNorm", x, { output: "disk" }, /^layer_norm: output is 'disk', but must be 'cpu' or/],
    ["lpNormalize", x, { p: 3 }, "lp_normalize: p is 3, but must be 1 or 2"],
    ["lrn", x, { size: 0 }, /^lrn: size is 0, but/],
    ["lrn", x, { size: 2, evenWindow: "up" }, /^lrn: evenWindow is 'up', but must be 'onnx' or/],
    ["normalize", x, { mean: sample([3]), variance: sample([2]) }, /^normalize: mean has shape/],
  ],
};

export default function badInput(test, { backend }) {
  for (const [code, refusals] of Object.entries(REFUSALS)) {
    test(`bad input rejects with ${code} and a message that names it`, async ({ nk }) => {
      for (const [method, input, options, message] of refusals) {
        await rejects(nk[method](input, options), code, message);
      }
    });
  }

  test("a refused call writes nothing, and the next one works", async ({ nk }) => {
    const out = sample([2, 4], 1);
    await rejects(nk.layerNorm(x, { bias: sample([3]), out }), "invalid_value", /bias/);
    equal(out.data, sample([2, 4], 1).data, "out");
    close(backend, await nk.lpNormalize(float32([3, 4], [1, 2])), [0.6, 0.8]);
  });

  if (!hasMethod(backend, "mergeMoments")) return;

  if (backend === "webgpu") {
    test("a negative count in a GPUBuffer gives NaN", async ({ nk }) => {
      const means = float32([1, 4], [2, 1]);
      for (const data of [
        Float32Array.of(1, -1),
        Int32Array.of(1, -1),
        BigInt64Array.of(1n, -1n),
      ]) {
        const counts = await nk.upload({ data, shape: [2] });
        const { mean, variance } = await nk.mergeMoments(means, { variances: means, counts });
        counts.destroy();
        equal([...mean.data, ...variance.data], [NaN, NaN]);
      }
    });
  }

  test("counts on the CPU are checked in every form", async ({ nk }) => {
    const means = float32([1, 4], [2, 1]);
    const merge = (counts) => nk.mergeMoments(means, { variances: means, counts });
    for (const counts of [[1, -1], float32([1, -1]), float32([1, -1], [2, 1])]) {
      await rejects(merge(counts), "invalid_value", /^merge_moments: counts holds -1, but/);
    }
    const data = Int32Array.of(2, -1, 1);
    close(backend, (await merge({ data, shape: [2], strides: [2] })).mean, [2]);
  });
}
