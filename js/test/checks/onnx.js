// ONNX's official node tests, at their own tolerances, and ONNX Runtime's nodes at normkit's.
import { about, equal, ok, rejects } from "../support/assert.js";
import { judge } from "../support/judge.js";
import { decode, mapValues, valuesOf } from "../support/tensors.js";
import { hasNode, hasType } from "./abilities.js";

/** 55 in all, as of onnx 1.21. Later releases add cases, and those run too. */
const MINIMUM_CASES = {
  BatchNormalization: 4,
  GroupNormalization: 2,
  InstanceNormalization: 2,
  LayerNormalization: 19,
  LpNormalization: 6,
  LRN: 2,
  MeanVarianceNormalization: 1,
  RMSNormalization: 19,
};

/** A back end without float64 runs such a case in float32. */
function read(backend, stored) {
  const tensor = decode(stored);
  if (tensor.dtype !== "float64" || hasType(backend, "float64")) return tensor;
  return { data: Float32Array.from(tensor.data), shape: tensor.shape, dtype: "float32" };
}

async function run(nk, { opType, opset, inputs, attrs }) {
  const kernel = await nk.getKernel(`ai.onnx.${opType}`, { opset });
  return kernel(
    mapValues(inputs, (input) => read(nk.backend, input)),
    { attrs },
  );
}

async function checkNode(nk, node) {
  const { dtype } = read(nk.backend, Object.values(node.inputs)[0]);
  if (!hasType(nk.backend, dtype)) {
    return rejects(run(nk, node), "invalid_type", new RegExp(`${dtype}, but ${nk.backend}`));
  }
  const results = await run(nk, node);
  for (const [name, stored] of Object.entries(node.outputs)) {
    const [actual, expected] = [results[name], read(nk.backend, stored)];
    equal(
      [actual?.dtype, actual?.shape],
      [expected.dtype, expected.shape],
      `${name}'s type and shape`,
    );
    const values = valuesOf(actual);
    valuesOf(expected).forEach((value, i) => {
      const isClose = Math.abs(values[i] - value) <= node.atol + node.rtol * Math.abs(value);
      ok(isClose, `${name}[${i}] is ${values[i]}, but should be ${value}`);
    });
  }
}

export default function onnx(test, { backend, share }) {
  const isServed = hasNode(backend, "SkipLayerNormalization");
  test(`ONNX Runtime's own nodes ${isServed ? "pass" : "are refused by name"}`, async ({
    nk,
    cases,
  }) => {
    // Each takes several shaders, so a WebGPU device takes only its share.
    const chosen = cases.runtime.filter((_, i) => backend !== "webgpu" || i % 6 === 2 * share + 1);
    ok(chosen.length > 0, "there is no case");
    for (const { name, id, attrs, inputs, outputs } of chosen) {
      if (!isServed) {
        await rejects(nk.getKernel(id), "unavailable", /webgl has only/);
        continue;
      }
      const kernel = await nk.getKernel(id);
      equal(kernel.opId, id);
      const results = await kernel(mapValues(inputs, decode), { attrs });
      await about(name, () => {
        for (const [key, exact] of Object.entries(outputs))
          judge(backend, key, results[key], exact);
      });
    }
  });

  for (const [opType, count] of Object.entries(MINIMUM_CASES)) {
    const verdict = hasNode(backend, opType) ? "pass" : "are refused by name";
    test(`the ONNX node tests of ${opType} ${verdict}`, async ({ nk, cases }) => {
      const nodes = cases.onnx.filter((node) => node.opType === opType);
      ok(nodes.length >= count, `there are only ${nodes.length}`);
      for (const node of nodes) {
        await about(node.name, () =>
          hasNode(backend, opType)
            ? checkNode(nk, node)
            : rejects(run(nk, node), "unavailable", new RegExp(`^${opType}: .*${backend}`, "i")),
        );
      }
    });
  }
}
