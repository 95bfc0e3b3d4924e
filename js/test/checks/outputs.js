// The option `out`.
import { equal, ok, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { float32, paddingOf, sample, valuesOf } from "../support/tensors.js";
import { hasMethod } from "./abilities.js";

const OVERLAP = /^lp_normalize: .*(overlap|share)/;
const rows = () => float32([3, 4, 5, 12], [2, 2]);
const NORMALIZED = [0.6, 0.8, 5 / 13, 12 / 13];

export default function outputs(test, { backend }) {
  test("out receives y in any layout, and its padding is untouched", async ({ nk }) => {
    for (const layout of [
      { strides: [5, 1], byteOffset: 4 },
      { strides: [1, 3], byteOffset: 0 },
      { strides: [-4, -2], byteOffset: 32 },
    ]) {
      const out = { data: new Float32Array(10).fill(-7), shape: [2, 2], ...layout };
      ok((await nk.lpNormalize(rows(), { out })) === out, "the result is not out");
      close(backend, out, NORMALIZED);
      equal(paddingOf(out), Array(6).fill(-7), "the padding");
    }
  });

  test("slices of one array that interleave are fine", async ({ nk }) => {
    const data = Float32Array.of(3, 4, 0, 0, 5, 12, 0, 0);
    const layout = { shape: [2, 2], strides: [4, 1] };
    const [x, out] = [data, data.subarray(2)].map((part) => ({ data: part, ...layout }));
    await nk.lpNormalize(x, { out });
    close(backend, out, NORMALIZED);
    equal(valuesOf(x), rows().data, "x");
  });

  test("views cost only the part of an array that they reach", async ({ nk }) => {
    // Larger than WebAssembly's memory and WebGPU's default maxBufferSize; its pages stay untouched.
    const data = new Float32Array(Math.max(nk.heapBytes / 4, 2 ** 26) + 1024);
    const at = (index) => ({ data, shape: [2, 2], byteOffset: 4 * index });
    const last = data.length - 4;
    data.set(rows().data, last);
    const before = nk.heapBytes;
    close(backend, await nk.lpNormalize(at(last), { out: at(1) }), NORMALIZED);
    await rejects(nk.lpNormalize(at(last), { out: at(last - 3) }), "invalid_value", OVERLAP);
    close(backend, await nk.lpNormalize(at(last), { out: at(last) }), NORMALIZED);
    equal((await nk.lpNormalize({ ...at(last), shape: [0, 2] })).data, [], "an empty view");
    equal(nk.heapBytes, before, "the heap");
  });

  test("tensors may lie in a resizable buffer", async ({ nk }) => {
    const data = new Float32Array(new ArrayBuffer(16, { maxByteLength: 32 }));
    data.set(rows().data);
    const x = { data, shape: [2, 2] };
    close(backend, await nk.lpNormalize(x, { out: x }), NORMALIZED);
  });

  test("an out that partly overlaps x, or itself, is refused and untouched", async ({ nk }) => {
    const { data } = sample([6]);
    const x = { data: data.subarray(0, 4), shape: [2, 2] };
    for (const out of [
      { data: data.subarray(1, 5), shape: [2, 2] },
      { ...x, strides: [1, 2] },
      { data: data.subarray(4), shape: [2, 2], strides: [0, 1] },
    ]) {
      await rejects(nk.lpNormalize(x, { out }), "invalid_value", OVERLAP);
    }
    equal(data, sample([6]).data);
  });

  test("an out that is the weight is refused", ({ nk }) => {
    const weight = sample([4]);
    const call = nk.layerNorm(sample([4]), { weight, out: weight });
    return rejects(call, "invalid_value", /^layer_norm: .*weight/);
  });

  test("out may be x itself", async ({ nk }) => {
    const x = rows();
    await nk.lpNormalize(x, { out: x });
    close(backend, x, NORMALIZED);
  });

  if (!hasMethod(backend, "addRmsNorm")) return;

  test("a fused add in place has the bits of the plain operator on the sum", async ({ nk }) => {
    const [x, residual] = [sample([3, 8]), sample([3, 8], 1)];
    const total = x.data.map((value, i) => value + residual.data[i]);
    const { y, sum } = await nk.addRmsNorm(x, { residual, out: [x, residual] });
    ok(y === x && sum === residual, "the results are not those given");
    equal(sum.data, total, "the sum");
    equal(y.data, (await nk.rmsNorm({ data: total, shape: x.shape })).data, "y");
  });
}
