// A norm's neighbours, on the calls of tests/python/javascript_cases.py.
import { about, equal, ok, rejects } from "../support/assert.js";
import { close, judge } from "../support/judge.js";
import { quantize } from "../support/quantizer.js";
import { decode, float32, sample, valuesOf } from "../support/tensors.js";
import { hasType, METHODS } from "./abilities.js";

const NORMS = METHODS.filter((method) => !["lrn", "moments", "mergeMoments"].includes(method));
const QUANTIZING = ["lpNormalize", "layerNorm", "rmsNorm", "addLayerNorm", "addRmsNorm"];
/** Each call compiles shaders, so each WebGPU device takes one draw of one operator. */
const ON_WEBGPU = ["rmsNorm", "addLayerNorm", "layerNorm"];
const WAYS = [
  { dtype: "float8_e4m3fn", block: 32, scaleDtype: "e8m0" },
  { dtype: "int8", keep: true },
  { dtype: "float8_e5m2", scale: float32([0.003]) },
  { dtype: "int8", block: 128, minAmax: 2 },
  { dtype: "float8_e4m3fn", block: "row" },
];

/** Changes each tensor in a call's options. */
async function mapTensors(value, change) {
  if (value?.shape) return change(value);
  if (value?.constructor !== Object) return value;
  const changed = {};
  for (const [name, each] of Object.entries(value)) changed[name] = await mapTensors(each, change);
  return changed;
}

/** Gives the results by name, on the CPU. */
async function run(nk, { method, x, options }, more, isResident) {
  const put = (tensor) => (isResident ? nk.upload(decode(tensor)) : decode(tensor));
  const returned = await nk[method](await put(x), await mapTensors({ ...options, ...more }, put));
  const results = "y" in returned ? returned : { y: returned };
  return isResident ? mapTensors(results, (tensor) => nk.download(tensor)) : results;
}

function checkQuantized(found, y, how) {
  const exact = quantize(y, how);
  const parts = ["values", ...(how.scale ? [] : ["scales"]), ...(how.keep ? ["unquantized"] : [])];
  equal(Object.keys(found), parts, "the list of parts");
  equal([found.values.dtype, found.values.shape], [how.dtype, y.shape]);
  equal(valuesOf(found.values), exact.values, "values");
  if (found.scales) equal(valuesOf(found.scales), exact.scales, "scales");
  if (how.keep) equal(valuesOf(found.unquantized), valuesOf(y), "unquantized");
}

export default function neighbours(test, { backend, share }) {
  const x = float32([3, -4], [1, 2]);
  const table = float32([1], [1, 1]);
  const positions = { data: Int32Array.of(0), shape: [1] };

  if (backend === "webgl") {
    test("a norm's neighbours are refused by name", async ({ nk }) => {
      for (const [name, options] of Object.entries({
        x_scale: { xScale: x },
        scale: { scale: { array: x } },
        shift: { shift: x },
        rope: { rope: { cos: table, sin: table, positions } },
        quantize: { quantize: { dtype: "int8" } },
      })) {
        const message = `layer_norm: ${name} is given, but WebGL lacks that option`;
        await rejects(nk.layerNorm(x, options), "unavailable", message);
      }
    });
    return;
  }

  for (const [number, method] of NORMS.entries()) {
    if (backend === "webgpu" && method !== ON_WEBGPU[share]) continue;
    test(`${method} is within the bounds with its neighbours`, async ({ nk, cases }) => {
      const calls = cases.fused.filter(
        (each) => each.method === method && hasType(backend, each.x.dtype),
      );
      const turns = backend === "webgpu" ? [number] : calls.keys();
      for (const turn of turns) {
        const call = calls[turn];
        await about(`${method}, ${call.name}`, async () => {
          const isResident = turn % 3 === 1;
          const results = await run(nk, call, {}, isResident);
          equal(Object.keys(results), Object.keys(call.expected), "the list of results");
          for (const [key, exact] of Object.entries(call.expected)) {
            judge(backend, key, results[key], exact);
          }
          if (!QUANTIZING.includes(method)) return;
          const how = WAYS[turn % WAYS.length];
          const quantized = await run(nk, call, { quantize: how }, isResident);
          equal(Object.keys(quantized), Object.keys(results), "the list of results");
          checkQuantized(quantized.y, results.y, how);
        });
      }
    });
  }

  if (share > 0) return;

  test("a quantized y goes into the tensors of out, at any strides", async ({ nk }) => {
    const [rows, residual] = [sample([3, 64]), sample([3, 64], 1)];
    const how = { dtype: "int8", block: 32 };
    const { y, sum } = await nk.addRmsNorm(rows, { residual });
    const data = new Int8Array(200).fill(7);
    const values = { data, dtype: "int8", shape: [3, 64], strides: [65, 1], byteOffset: 1 };
    const scales = { ...float32(Array(6).fill(0), [3, 2]), strides: [1, 3] };
    const out = [{ values, scales }, residual];
    const found = await nk.addRmsNorm(rows, { residual, quantize: how, out });
    ok(found.y.values === values && found.y.scales === scales, "the parts are not those of out");
    checkQuantized(found.y, y, how);
    equal([data[0], data[65], data[130], data[195]], [7, 7, 7, 7], "the gaps");
    equal(residual.data, sum.data);
  });

  test("a repeated or prepared call follows its neighbours", async ({ nk }) => {
    const lifted = (offset) => nk.lpNormalize(x, { shift: { array: float32([1]), offset } });
    close(backend, await lifted(1), [2.6, 1.2]);
    close(backend, await lifted(2), [3.6, 2.2]);

    const array = await nk.upload(float32([1]));
    const options = {
      scale: { array, offset: 1 },
      quantize: { dtype: "int8", scale: float32([0.1]) },
    };
    const prepared = nk.prepare("lpNormalize", await nk.upload(x), options);
    const values = async (results) => (await nk.download(results.values)).data;
    options.scale.offset = 100;
    equal(await values(prepared()), [12, -16]);
    options.quantize.scale.data[0] = 0.2;
    equal(await values(prepared()), [6, -8]);
    equal(await values(prepared(undefined, { scale: null })), [3, -4]);
    array.destroy();
    await rejects((async () => prepared())(), "invalid_value", /scale.array has been destroyed/);
  });

  test("a wrong neighbour is refused by name", async ({ nk }) => {
    const int8 = { dtype: "int8" };
    const bytes = { data: new Uint8Array(2), shape: [1, 2] };
    for (const [options, code, message] of [
      [{ scale: 2 }, "invalid_type", /scale is 2, but must be a tensor/],
      [{ scale: { offset: 1 } }, "invalid_type", /scale.array is missing/],
      [{ shift: { array: x, ofset: 1 } }, "invalid_type", /shift.ofset is unknown.* shift.offset/],
      [{ xScale: { array: x, activation: "elu" } }, "invalid_value", /xScale.activation is 'elu'/],
      [{ scale: float32([1, 2, 3]) }, "invalid_value", /scale has shape \(3,\)/],
      [{ rope: table }, "invalid_type", /rope is a tensor, but must be an object/],
      [{ rope: { cos: table } }, "invalid_type", /rope.sin is missing/],
      [
        { rope: { cos: table, sin: table, positions: table } },
        "invalid_type",
        /positions has dtype/,
      ],
      [{ quantize: "int8" }, "invalid_type", /quantize is 'int8', but must be an object/],
      [{ quantize: {} }, "invalid_type", /quantize.dtype is missing/],
      [{ quantize: { ...int8, block: 48 } }, "invalid_value", /block is 48/],
      [{ quantize: { ...int8, block: "rows" } }, "invalid_type", /quantize.block is 'rows'/],
      [
        { quantize: { ...int8, block: 32, scale: table } },
        "invalid_value",
        /quantize.block is given/,
      ],
      [{ quantize: int8, out: x }, "invalid_type", /out is a tensor, but must be an object/],
      [{ quantize: int8, out: { unquantized: x } }, "invalid_type", /out.unquantized is unknown/],
      [{ quantize: int8, out: { values: bytes } }, "invalid_type", /out.values.dtype is undefined/],
      [{ out: { values: x } }, "invalid_type", /out.values is unknown/],
    ]) {
      await rejects(nk.rmsNorm(x, options), code, message);
    }
    await rejects(nk.lpNormalize(x, { xScale: x }), "invalid_type", /xScale is unknown/);
    equal(x.data, [3, -4]);
  });
}
