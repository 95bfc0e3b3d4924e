// The arrays that tensors come in and go out in.
import { equal, ok, rejects } from "../support/assert.js";
import { close } from "../support/judge.js";
import { float32 } from "../support/tensors.js";
import { hasType } from "./abilities.js";

const THREE_AND_FOUR = { float16: [0x4200, 0x4400], bfloat16: [0x4040, 0x4080] };
const SHAPE = [1, 2];

export default function types(test, { backend }) {
  test("a result is a plain { data, shape, dtype } with memory of its own", async ({ nk }) => {
    const y = await nk.lpNormalize(float32([3, 4], SHAPE));
    await nk.lpNormalize(float32([5, 12], SHAPE));
    equal(Object.keys(y), ["data", "shape", "dtype"]);
    equal([y.shape, y.dtype, y.data.buffer.byteLength], [SHAPE, "float32", 8]);
    close(backend, y, [0.6, 0.8]);
  });

  test("x may be a part of a larger array, and may change once the call is made", async ({
    nk,
  }) => {
    const data = Float32Array.of(9, 3, 4, 9).subarray(1, 3);
    const pending = nk.lpNormalize({ data, shape: SHAPE });
    data.fill(1);
    close(backend, await pending, [0.6, 0.8]);
  });

  test("an empty tensor gives an empty result, and an empty group NaN", async ({ nk }) => {
    const y = await nk.lpNormalize(float32([], [0, 5]));
    equal([y.data, y.shape], [[], [0, 5]]);
    const { mean } = await nk.layerNorm(float32([], [2, 0]), { returnStats: true });
    equal(mean.shape, [2, 1]);
    if (backend !== "webgl") equal(mean.data, [NaN, NaN]);
  });

  test("a Uint16Array must name its dtype", ({ nk }) =>
    rejects(
      nk.lpNormalize({ data: new Uint16Array(2), shape: SHAPE }),
      "invalid_type",
      "lp_normalize: x.dtype is undefined, but must be 'float16' or 'bfloat16'",
    ));

  if (!hasType(backend, "float16")) return;

  for (const [dtype, bits] of Object.entries(THREE_AND_FOUR)) {
    test(`a Uint16Array of ${dtype} comes back as one`, async ({ nk }) => {
      const y = await nk.lpNormalize({ data: Uint16Array.from(bits), shape: SHAPE, dtype });
      ok(y.data instanceof Uint16Array, `y.data is a ${y.data.constructor.name}`);
      equal(y.dtype, dtype);
      close(backend, y, [0.6, 0.8]);
    });
  }

  test("float16 comes as a Float16Array, or as bits where there is none", async ({ nk }) => {
    const Half = globalThis.Float16Array ?? Uint16Array;
    const data = new Half(Uint16Array.from(THREE_AND_FOUR.float16).buffer);
    const kernel = await nk.getKernel("ai.onnx.LpNormalization");
    const results = [(await kernel({ input: { data, shape: SHAPE } })).output];
    if (Half !== Uint16Array) results.push(await nk.lpNormalize({ data, shape: SHAPE }));
    for (const y of results) {
      ok(y.data instanceof Half, `y.data is a ${y.data.constructor.name}`);
      equal(y.dtype, "float16");
      close(backend, y, [0.6, 0.8]);
    }
  });
}
