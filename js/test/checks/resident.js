// Tensors that stay in a back end's own memory.
import { init } from "normkit";
import { equal, ok, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { lpNormalized } from "../support/reference.js";
import { float32, sample, valuesOf } from "../support/tensors.js";

function heapChecks(test, backend) {
  test("resident tensors and their views survive the memory's growth", async () => {
    const nk = await init({ backend });
    const x = sample([3, 8]);
    const resident = await nk.upload(x);
    const lastRow = { ...resident, shape: [1, 8], byteOffset: 64 };
    await nk.lpNormalize(lastRow);
    const before = nk.heapBytes;
    const large = await nk.upload({ data: new Float32Array(before / 4), shape: [before / 4] });
    ok(nk.heapBytes > before, "the memory has not grown");
    close(backend, await nk.lpNormalize(lastRow, { output: "cpu" }), lpNormalized(x).slice(16));
    equal((await nk.download(resident)).data, x.data);
    large.destroy();
    nk.dispose();
  });

  test("destroyed memory is used again, and never through an old view", async () => {
    const nk = await init({ backend });
    const data = new Float32Array(2 ** 20);
    const first = await nk.upload({ data, shape: [data.length] });
    const [view, bytes] = [{ ...first, shape: [2] }, nk.heapBytes];
    first.destroy();
    first.destroy();
    for (let i = 0; i < 5; i++) (await nk.upload({ data, shape: [data.length] })).destroy();
    equal(nk.heapBytes, bytes, "the heap");
    await rejects(nk.download(view), "invalid_value", "download: x has been destroyed");
    await rejects(nk.lpNormalize(sample([2]), { out: view }), "invalid_value", /out has been/);
    nk.dispose();
  });

  test("a tensor of another back end is refused", async ({ nk }) => {
    const foreign = await (await init({ backend: "wasm" })).upload(sample([2]));
    await rejects(nk.lpNormalize(foreign), "invalid_value", /x belongs to another back end/);
  });
}

export default function resident(test, { backend }) {
  test("upload and download keep every element, in any layout", async ({ nk }) => {
    const bits = { data: Uint16Array.of(0x3f80, 0x4000, 0x4040, 0xc080), dtype: "bfloat16" };
    for (const x of [
      sample([3, 5]),
      { ...sample([12]), shape: [2, 3], strides: [-1, 4], byteOffset: 8 },
      { ...bits, shape: [3], byteOffset: 2 },
      float32([], [0, 2]),
    ]) {
      const [expected, kept] = [valuesOf(x), await nk.upload(x)];
      x.data.reverse();
      const back = await nk.download(kept);
      equal([back.shape, valuesOf(back)], [x.shape, expected]);
      await rejects(nk.upload(kept), "invalid_value", /x is resident already/);
      kept.destroy();
    }
  });

  test("results stay where x is, and each has its own memory", async ({ nk }) => {
    const [x, other] = [sample([3, 8]), sample([3, 8], 1)];
    const [kept, otherKept] = [await nk.upload(x), await nk.upload(other)];
    const results = [
      await nk.lpNormalize(kept),
      await nk.lpNormalize(otherKept),
      await nk.lpNormalize(x, { output: "resident" }),
    ];
    for (const [i, source] of [x, other, x].entries()) {
      equal(results[i].data, undefined, "the result's data");
      close(backend, await nk.download(results[i]), lpNormalized(source));
    }
    equal((await nk.download(kept)).data, x.data, "x");
    const { rstd } = await nk.layerNorm(kept, { returnStats: true });
    equal((await nk.download(rstd)).shape, [3, 1]);
  });

  test("rows of a resident matrix are read and written as views", async ({ nk }) => {
    const x = sample([4, 8]);
    const matrix = await nk.upload(x);
    const row = (number) => ({ ...matrix, shape: [1, 8], byteOffset: 32 * number });
    const [query, out] = [sample([1, 8], 5), sample([1, 8])];
    await nk.lpNormalize(row(0), { out: row(0) });
    await nk.lpNormalize(query, { out: row(1) });
    await nk.lpNormalize(row(3), { out: row(2) });
    await nk.lpNormalize(row(3), { out });
    const rows = lpNormalized(x);
    const last = rows.slice(24);
    close(backend, out, last);
    const expected = [...rows.slice(0, 8), ...lpNormalized(query), ...last, ...x.data.slice(24)];
    close(backend, await nk.download(matrix), expected);
    await rejects(nk.lpNormalize(row(4)), "invalid_value", /must stay within its 128 bytes$/);
    await rejects(nk.lpNormalize(row(0), { out: row(0.5) }), "invalid_value", /overlap/);
  });

  test("a view of a destroyed tensor is refused, also in a prepared call", async ({ nk }) => {
    const matrix = await nk.upload(sample([3, 8]));
    const view = { ...matrix, shape: [1, 8] };
    const prepared = backend === "webgl" ? undefined : nk.prepare("lpNormalize", view);
    matrix.destroy();
    await rejects(nk.lpNormalize(view), "invalid_value", /x has been destroyed$/);
    if (!prepared) return;
    await rejects((async () => prepared())(), "invalid_value", /x has been destroyed$/);
  });

  if (backend !== "webgpu") heapChecks(test, backend);
}
