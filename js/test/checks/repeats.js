// A plan is kept for the next call like it, and must never serve one that differs.
import { init } from "normkit";
import { about, equal, ok, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { lpNormalized } from "../support/reference.js";
import { float32, sample, valuesOf } from "../support/tensors.js";
import { hasMethod, hasType } from "./abilities.js";

/** Each changes one thing, in the very objects that the call before was given. */
const CHANGES = {
  nothing() {},
  "the elements": (x) => x.data.reverse(),
  "the array": (x) => (x.data = sample([24], 2).data),
  "the shape": (x) => x.shape.reverse(),
  "the strides": (x) => (x.strides = [1, 6]),
  "one length": (x) => (x.shape[1] = 3),
  "one stride": (x) => (x.strides[1] = 7),
  "the offset": (x) => (x.byteOffset = 8),
  "the offset again": (x) => (x.byteOffset = 12),
};

function wasmRepeats(test) {
  test("kept plans and views follow the memory when it grows", async () => {
    const nk = await init({ backend: "wasm" });
    const [x, out] = [sample([3, 8]), sample([3, 8])];
    const prepared = nk.prepare("lpNormalize", x, { out });
    for (let turn = 0; turn < 3; turn++) {
      x.data.set(sample([24], turn).data);
      close("wasm", await nk.lpNormalize(x), lpNormalized(x));
      close("wasm", prepared(), lpNormalized(x));
      const before = nk.heapBytes;
      await nk.lpNormalize({ data: x.data, shape: [before / 32, 8], strides: [0, 1] });
      ok(nk.heapBytes > before, "the memory has not grown");
    }
  });

  test("a prepared call outlives its plan, and notices an array that is gone", async ({ nk }) => {
    const memory = new ArrayBuffer(16, { maxByteLength: 32 });
    const x = { data: new Float32Array(memory), shape: [2, 2] };
    x.data.set([3, 4, 5, 12]);
    const prepared = nk.prepare("lpNormalize", x);
    for (let i = 1; i < 200; i++) await nk.layerNorm(x, { eps: i });
    close("wasm", prepared(), lpNormalized(x));
    const attempt = async () => prepared();
    memory.resize(32);
    await rejects(attempt(), "invalid_value", /x has 8 elements/);
    x.data = new Float32Array(4);
    prepared();
    structuredClone(x.data, { transfer: [x.data.buffer] });
    await rejects(attempt(), "invalid_value", /x has 0 elements/);
  });
}

export default function repeats(test, { backend }) {
  test("a repeated call follows each change of x", async ({ nk }) => {
    const x = sample([4, 6]);
    for (const [name, change] of Object.entries(CHANGES)) {
      change(x);
      await about(name, async () => close(backend, await nk.lpNormalize(x), lpNormalized(x)));
    }
    x.byteOffset = 20;
    await rejects(nk.lpNormalize(x), "invalid_value", /from byte 20, but must stay within/);
  });

  test("a repeated call follows each change of its options", async ({ nk }) => {
    const [x, options] = [sample([4, 6]), { axis: [1] }];
    for (const change of [
      () => {},
      () => (options.axis[0] = 0),
      () => (options.p = 1),
      () => (options.eps = 4),
      () => (options.eps = 4.5),
      () => delete options.eps,
    ]) {
      change();
      close(backend, await nk.lpNormalize(x, options), lpNormalized(x, options));
    }
    options.p = "1";
    await rejects(nk.lpNormalize(x, options), "invalid_type", /p is '1'/);
  });

  test("a repeated call sees how its tensors overlap now", async ({ nk }) => {
    const { data } = sample([12]);
    const at = (first) => ({ data: data.subarray(first, first + 4), shape: [2, 2] });
    for (const [from, to] of [
      [0, 4],
      [5, 0],
      [3, 3],
      [8, 8],
    ]) {
      const expected = lpNormalized(at(from));
      close(backend, await nk.lpNormalize(at(from), { out: at(to) }), expected);
      await rejects(nk.lpNormalize(at(2), { out: at(4) }), "invalid_value", /overlap/);
    }
  });

  test("changing a result changes no later one", async ({ nk }) => {
    const x = { ...sample([6]), shape: [2, 3], strides: [1, 2] };
    const first = await nk.lpNormalize(x);
    for (const list of [first.shape, first.strides, first.data]) list.fill(1);
    close(backend, await nk.lpNormalize(x), lpNormalized(x));
    equal(first.data, Array(6).fill(1), "the first result");
  });

  if (backend !== "wasm") {
    test("an out that is transferred during its call is no failure of the device", ({ nk }) => {
      const out = sample([3, 8]);
      const pending = nk.lpNormalize(sample([3, 8]), { out });
      structuredClone(out.data, { transfer: [out.data.buffer] });
      return rejects(pending, "invalid_value", /transferred or shrunk during the call$/);
    });
  }

  if (hasType(backend, "float16")) {
    test("a repeated call follows the type of its bits", async ({ nk }) => {
      const data = Uint16Array.of(0x4040, 0x4080);
      const halves = globalThis.Float16Array && new Float16Array(data.buffer);
      for (const dtype of ["float16", "bfloat16", "float16"]) {
        const x = { data, shape: [1, 2], dtype };
        close(backend, await nk.lpNormalize(x), lpNormalized(x));
        if (!halves || dtype !== "float16") continue;
        close(backend, await nk.lpNormalize({ ...x, data: halves }), lpNormalized(x));
      }
    });
  }

  if (hasMethod(backend, "mergeMoments")) {
    test("a repeated merge follows its counts", async ({ nk }) => {
      const means = float32([1, 4], [2, 1]);
      for (const counts of [[2, 1], float32([2, 1])]) {
        const merge = () => nk.mergeMoments(means, { variances: means, counts });
        close(backend, (await merge()).mean, [2]);
        (counts.data ?? counts).reverse();
        close(backend, (await merge()).mean, [3]);
        (counts.data ?? counts)[0] = -1;
        await rejects(merge(), "invalid_value", /counts holds -1/);
      }
    });
  }

  if (backend === "webgl") {
    test("prepare is refused by name", ({ nk }) =>
      rejects((async () => nk.prepare("lrn", sample([2, 2])))(), "unavailable", /^lrn: webgl/));
    return;
  }

  test("a prepared call follows each change of x, and takes another", async ({ nk }) => {
    const output = backend === "wasm" ? "cpu" : "gpu";
    const read = (y) => (y.data ? y : nk.download(y));
    const [x, axis] = [sample([4, 6]), [1]];
    const prepared = nk.prepare("lpNormalize", x, { p: 1, axis, output });
    axis[0] = 0;
    for (const [name, change] of Object.entries(CHANGES)) {
      change(x);
      const y = prepared();
      ok(!(y instanceof Promise), "it gave a promise");
      await about(name, async () => close(backend, await read(y), lpNormalized(x, { p: 1 })));
    }
    const other = sample([2, 5]);
    close(backend, await read(prepared(other)), lpNormalized(other, { p: 1 }));
    close(backend, await read(prepared(other, { p: 2 })), lpNormalized(other));
    close(backend, await read(prepared()), lpNormalized(x, { p: 1 }));
  });

  test("prepare checks its call, and runs nothing", async ({ nk }) => {
    const prepare = async (...parameters) => nk.prepare(...parameters);
    const x = await nk.upload(float32([3, 4]));
    const prepared = await prepare("lpNormalize", x, { out: x });
    equal(valuesOf(await nk.download(x)), [3, 4]);
    await rejects(prepare("lpNormalize", x, { p: 3 }), "invalid_value", /^lp_normalize: p is 3/);
    for (const method of ["upload", "layer_norm", "toString", undefined]) {
      await rejects(prepare(method, x), "invalid_value", /^prepare: method is .* an operator/);
    }
    x.destroy();
    await rejects((async () => prepared())(), "invalid_value", /x has been destroyed$/);
    if (backend === "webgpu") {
      await rejects(prepare("lpNormalize", sample([2])), "invalid_value", /on wasm it can$/);
    }
  });

  if (backend === "wasm") wasmRepeats(test);
}
