// The WebGPU planner keeps within whatever limits it is told. Nothing here needs a GPU.
import assert from "node:assert/strict";
import { test } from "node:test";
import { init } from "normkit";
import { about, rejects } from "./support/assert.js";
import { DEFAULT_LIMITS, paperDevice } from "./support/paper-device.js";
import { sizeOf } from "./support/tensors.js";

const DEVICES = 100;
const CALLS_PER_DEVICE = 16;
const STORAGE = 128;

/** For each limit: one that is refused, the worst that is not, and others. */
const LIMITS = {
  maxStorageBufferBindingSize: [2 ** 19, 2 ** 20, 5_000_004, 2 ** 27, 2 ** 31 - 4, 2 ** 34],
  maxBufferSize: [2 ** 19, 2 ** 20, 2 ** 24, 2 ** 28, 2 ** 28, 2 ** 32],
  maxComputeInvocationsPerWorkgroup: [32, 64, 128, 256, 768, 1024, 1024, 1024, 2048],
  maxComputeWorkgroupSizeX: [32, 64, 128, 256, 512, 1024, 1024, 1024, 2048],
  maxComputeWorkgroupsPerDimension: [255, 256, 1000, 65535, 2 ** 32 - 1],
  maxStorageBuffersPerShaderStage: [7, 8, 16],
  maxComputeWorkgroupStorageSize: [1823, 1824, 14367, 16352, 16384, 28703, 28704, 32768, 65536],
  maxBindingsPerBindGroup: [8, 9, 1000],
  maxUniformBufferBindingSize: [2048, 2080, 65536],
  minStorageBufferOffsetAlignment: [512, 256, 32, 4],
  minUniformBufferOffsetAlignment: [512, 256, 32],
};

/** Chooses among its arguments, in the same way for the same seed. */
function chooser(seed) {
  let state = seed;
  return (...choices) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return choices[
      Math.floor(((Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) >>> 0) / 2 ** 32) * choices.length)
    ];
  };
}

function drawShape(oneOf, mostElements) {
  const shape = [
    oneOf(1, 2, 7, 64, 1001, 70_000),
    oneOf(2, 4, 6, 64, 320),
    oneOf(1, 3, 64, 767, 768, 4096, 147 * 147, 32_768, 50_257, 227 * 227, 300_007, 2 ** 22),
  ];
  return sizeOf(shape) <= mostElements ? shape : drawShape(oneOf, mostElements);
}

function drawCall(oneOf, device) {
  const shape = drawShape(oneOf, Math.min(device.limits.maxBufferSize / 4 - 8, 2 ** 26));
  const [, channels, width] = shape;
  const dtype = oneOf("float32", "float16", "bfloat16");
  const tensor = (lengths, layout = {}) => {
    const buffer = device.createBuffer({ size: 4 * sizeOf(lengths) + 16, usage: STORAGE });
    return { buffer, dtype, shape: lengths, byteOffset: oneOf(0, 0, 0, 4), ...layout };
  };
  const x = tensor(shape, oneOf({}, {}, { strides: [channels * width, 1, channels] }));
  const inPlace = oneOf({}, { out: x });
  const other = dtype === "float32" ? "bfloat16" : "float32";
  const out = oneOf(inPlace, inPlace, { activation: "gelu", dtype: other });
  const axis = oneOf(-1, -1, 0, 1, [0, 2], [1, 2]);
  const returnStats = oneOf(false, true);
  const each = (length) => ({ weight: tensor([length]), bias: tensor([length]), returnStats });
  const operand = () => tensor(oneOf(shape, [width], [channels, 1]));
  const table = () => tensor([16, Math.min(width >> 1, 64)]);
  // These need each row within one binding.
  const ofRows = x.strides === undefined && 64 * width < device.limits.maxStorageBufferBindingSize;
  const around = () => ({
    scale: operand(),
    shift: { array: operand(), activation: "silu" },
    xScale: ofRows ? oneOf(null, operand()) : null,
    quantize: ofRows
      ? oneOf(null, { dtype: "int8", block: oneOf("row", 32), keep: returnStats })
      : null,
  });
  const rope = () =>
    ofRows
      ? { cos: table(), sin: table(), positions: tensor([channels], { dtype: "int32" }) }
      : null;
  const calls = {
    lpNormalize: () => ({ axis, ...out }),
    layerNorm: () =>
      oneOf(
        { ...each(width), ...out },
        { axis, returnStats },
        { ...each(width), ...around(), rope: rope() },
      ),
    addLayerNorm: () => ({ residual: tensor(shape), ...each(width), ...oneOf({}, around()) }),
    groupNorm: () => ({ groups: 2, ...each(channels), ...out }),
    instanceNorm: () => ({ ...each(channels), ...out }),
    batchNorm: () => ({
      ...each(channels),
      ...oneOf({}, { mean: tensor([channels]), variance: tensor([channels]) }),
    }),
    moments: () => ({ axis }),
    lrn: () => ({ size: oneOf(5, 21), axis: oneOf(1, 2), ...inPlace }),
  };
  const method = oneOf(...Object.keys(calls));
  return { method, x, options: calls[method]() };
}

test("plans keep within any mix of limits and features", async () => {
  const workgroups = new Set();
  for (let seed = 0; seed < DEVICES; seed++) {
    const oneOf = chooser(seed);
    const drawn = Object.entries(LIMITS).map(([name, [, ...others]]) => [name, oneOf(...others)]);
    const device = paperDevice(Object.fromEntries(drawn), oneOf([], ["subgroups"]));
    const nk = await init({ device });
    for (let turn = 0; turn < CALLS_PER_DEVICE; turn++) {
      const { method, x, options } = drawCall(oneOf, device);
      const what = `seed ${seed}, call ${turn}: ${method} of ${x.dtype} [${x.shape}]`;
      await about(what, () => nk[method](x, options));
    }
    for (const { invocations } of device.shaders) workgroups.add(invocations);
  }
  assert.deepEqual(workgroups, new Set([64, 128, 256, 512, 1024]));
});

test("a limit that no plan could keep within is refused by name", async () => {
  for (const [name, [refused]] of Object.entries(LIMITS)) {
    const device = paperDevice({ ...DEFAULT_LIMITS, [name]: refused });
    await rejects(init({ device }), "unavailable", new RegExp(`${name} is ${refused}, but must`));
  }
});

test("Metal gets no workgroup beyond 256", async () => {
  const limits = {
    ...DEFAULT_LIMITS,
    maxComputeInvocationsPerWorkgroup: 1024,
    maxComputeWorkgroupSizeX: 1024,
    maxComputeWorkgroupStorageSize: 32768,
  };
  for (const [adapterInfo, largest] of [
    [{ vendor: "nvidia" }, 1024],
    [{ vendor: "apple" }, 256],
    [{ vendor: "amd", description: "Metal driver on macOS" }, 256],
  ]) {
    const device = paperDevice(limits, [], adapterInfo);
    const x = { data: new Float32Array(50_257), shape: [50_257] };
    await (await init({ device })).layerNorm(x);
    assert.equal(device.shaders.at(-1).invocations, largest);
  }
});
