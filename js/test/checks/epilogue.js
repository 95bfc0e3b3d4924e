// Activations and y's own type, on top of the oracle's results without them.
import { about, equal, ok, rejects } from "../support/assert.js";
import { close, judge, tolerances } from "../support/judge.js";
import { decode, float32, mapValues } from "../support/tensors.js";
import { METHODS } from "./abilities.js";

const NORMS = METHODS.filter((method) => !["lrn", "moments", "mergeMoments"].includes(method));
const NEGATIVE_SLOPE = 0.25;

const sigmoid = (z) => 1 / (1 + Math.exp(-z));

/** The normal distribution's share below z, by a series whose terms all have one sign. */
function normalShare(z) {
  if (Math.abs(z) > 10) return Number(z > 0);
  let total = 0;
  for (let n = 1, term = z; n < 400; n += 2, term *= (z * z) / n) total += term;
  return 0.5 + (total * Math.exp((-z * z) / 2)) / Math.sqrt(2 * Math.PI);
}

const ACTIVATIONS = {
  silu: (z) => z * sigmoid(z),
  sigmoid,
  tanh: Math.tanh,
  relu: (z) => Math.max(z, 0),
  leaky_relu: (z) => (z < 0 ? z * NEGATIVE_SLOPE : z),
  gelu: (z) => z * normalShare(z),
  gelu_tanh: (z) => z * sigmoid(2 * Math.sqrt(2 / Math.PI) * (z + 0.044715 * z ** 3)),
};

/** x's type and y's. */
const TYPES = [
  ["float32", "float32"],
  ["float16", "float32"],
  ["float32", "float16"],
  ["bfloat16", "float32"],
  ["float32", "bfloat16"],
];

function activated(exact, activation, dtype) {
  const [z, scale] = [decode(exact.value), decode(exact.scale)];
  const y = z.data.map(ACTIVATIONS[activation]);
  const widened = (own, i) =>
    tolerances.factor.activation * (own + (activation === "sigmoid" ? y[i] : 0));
  return {
    dtype,
    value: { ...z, data: y },
    rest: { data: y.map(() => 0) },
    scale: { data: scale.data.map(widened) },
  };
}

export default function epilogue(test, { backend, share }) {
  const x = float32([3, -4], [1, 2]);

  if (backend === "webgl") {
    test("an activation or a dtype is refused by name", async ({ nk }) => {
      for (const [name, value] of Object.entries({ activation: "relu", dtype: "float16" })) {
        const message = `layer_norm: ${name} is given, but WebGL lacks that option`;
        await rejects(nk.layerNorm(x, { [name]: value }), "unavailable", message);
      }
    });
    return;
  }

  for (const [number, method] of NORMS.entries()) {
    test(`${method} is within the bounds with an activation and a dtype`, async ({ nk, cases }) => {
      const names = Object.keys(ACTIVATIONS);
      // Each call compiles a shader, so each WebGPU device takes one of its own.
      const turns = backend === "webgpu" ? 1 : names.length * TYPES.length;
      for (let turn = number + (share ?? 0), left = turns; left > 0; turn++, left--) {
        const activation = names[turn % names.length];
        const [from, dtype] = TYPES[turn % TYPES.length];
        const calls = cases.random.filter(
          (each) => each.method === method && each.x.dtype === from && !each.options.activation,
        );
        const call = calls[turn % calls.length];
        const options = mapValues(call.options, decode);
        Object.assign(options, { activation, negativeSlope: NEGATIVE_SLOPE, dtype });
        await about(`${call.name}, ${activation}, ${from} to ${dtype}`, async () => {
          const returned = await nk[method](decode(call.x), options);
          const results = "shape" in returned ? { y: returned } : returned;
          const expected = { ...call.expected, y: activated(call.expected.y, activation, dtype) };
          for (const [key, exact] of Object.entries(expected)) {
            judge(backend, key, results[key], exact);
          }
        });
      }
    });
  }

  test("negativeSlope has a default, and null is no activation and x's dtype", async ({ nk }) => {
    close(backend, await nk.lpNormalize(x, { activation: "leaky_relu" }), [0.6, -0.008]);
    close(backend, await nk.lpNormalize(x, { activation: null, dtype: null }), [0.6, -0.8]);
  });

  test("out must have the dtype, and an activation one of the names", async ({ nk }) => {
    const out = { data: new Uint16Array(2), shape: x.shape, dtype: "bfloat16" };
    await rejects(nk.lpNormalize(x, { out }), "invalid_type", /out has dtype bfloat16/);
    equal(out.data, [0, 0]);
    ok((await nk.lpNormalize(x, { out, dtype: "bfloat16" })) === out, "y is not out");
    close(backend, out, [0.6, -0.8]);
    await rejects(nk.rmsNorm(x, { dtype: "float64" }), "invalid_type", /dtype is float64, but/);
    for (const activation of ["swish", ""]) {
      const message = /^rms_norm: activation is '\w*', but must be 'silu', .* or 'gelu_tanh'$/;
      await rejects(nk.rmsNorm(x, { activation }), "invalid_value", message);
    }
    await rejects(nk.lrn(x, { size: 1, activation: "relu" }), "invalid_type", /is unknown/);
  });
}
