// Only compiled. Each result must have the type that the call's arguments imply.
import { getKernel, init, NormkitError } from "normkit";
import type { Backend, CpuResult, ErrorCode, GpuResult, KernelGpuTensor } from "normkit";
import type { GetKernelOptions, KernelCpuResult, KernelGpuResult, KernelResult } from "normkit";
import type { KernelOutputSpec, KernelStorageDtype, LayerNormOptions } from "normkit";
import type { HeapBuffer, ResidentResult } from "normkit";

declare const device: GPUDevice;
declare const buffer: GPUBuffer;
declare const encoder: GPUCommandEncoder;

const nk = await init({ device });
const x = { data: new Float32Array(4), shape: [2, 2] };
const resident = { buffer, dtype: "float32", shape: [2, 2] } as const;
const kernel = await getKernel("webgpu-kernels/ai.onnx.LRN", { version: 1 });

export const backend: Backend = nk.backend;
export const code = (error: unknown): ErrorCode | false =>
  error instanceof NormkitError && error.code;

export const onCpu: CpuResult[] = [
  await nk.layerNorm(x),
  await nk.layerNorm(x, { weight: x, axis: [0, 1], eps: 1e-5 }),
  await nk.rmsNorm(x, { activation: "leaky_relu", negativeSlope: 0.2, dtype: "bfloat16" }),
  await nk.meanVarianceNormalize(x, { activation: "gelu_tanh" }),
  await nk.lrn(resident, { size: 5, output: "cpu" }),
  (await nk.layerNorm(x, { returnStats: true })).rstd,
  (await nk.addRmsNorm(x, { residual: x })).sum,
  (await nk.moments(x)).variance,
  await nk.download(resident),
  (await kernel({ x }, { attrs: { size: 3 } })).y,
];
export const onGpu: GpuResult[] = [
  await nk.lpNormalize(resident, { p: 1 }),
  await nk.rmsNorm(x, { encoder }),
  await nk.groupNorm(x, { groups: 2, activation: "silu", output: "gpu" }),
  await nk.upload(x),
];
export const chained: KernelGpuTensor = (await kernel({ x }, { output: "gpu" })).y;
export const same: Float32Array = (await nk.layerNorm(x, { out: x })).data;
export const narrow: Float32Array = (await nk.moments(x, { dtype: "float32" })).mean.data;
export const wide: Float64Array = (await nk.moments(x, { dtype: "float64" })).mean.data;
export const either: Float32Array | Float64Array = (await nk.moments(x)).mean.data;
// @ts-expect-error: it is float64 on WebAssembly.
export const assumed: Float32Array = (await nk.moments(x)).mean.data;

const version: GetKernelOptions = { version: 1 };
const described: KernelOutputSpec = { shape: [2, 2], dtype: "float32" };
const outputs = { y: described, mean: false };
await nk.getKernel("ai.onnx.LRN", version);
await init(kernel.device && { device: kernel.device });
export const read: KernelCpuResult = await kernel({ x }, { args: {}, outputs });
export const written: KernelCpuResult = await kernel({ x }, { outputs: { y: x } });
export const kept: KernelGpuResult = await kernel({ x }, { encoder, outputs: { y: chained } });
export const dtypes: KernelStorageDtype[] = [kept.y.logicalDtype, kept.y.storageDtype];

// Where the type of an option leaves the result open, that is a union.
declare const options: LayerNormOptions;
declare const flag: boolean;
declare const output: "cpu" | "gpu";
const maybeEncoder = flag ? encoder : undefined;
type Is<A, B> = [A, B] extends [B, A] ? true : false;
declare function is<Expected>(): <T>(value: T) => Is<T, Expected>;
type Singles = CpuResult<Float32Array<ArrayBuffer>, "float32">;
type Either = Singles | GpuResult<"float32">;
type WithRstd = Singles | Record<"y" | "rstd", Singles>;
export const unions: true[] = [
  is<Either>()(await nk.layerNorm(x, { output })),
  is<Either>()(await nk.layerNorm(x, { encoder: maybeEncoder })),
  is<Either>()(await nk.layerNorm(x, flag ? { encoder } : {})),
  is<Either>()(await nk.layerNorm(x, flag ? { encoder } : undefined)),
  is<Either>()((await nk.addRmsNorm(x, { residual: x, encoder: maybeEncoder })).sum),
  is<WithRstd>()(await nk.rmsNorm(x, { returnStats: flag })),
  is<KernelResult>()(await kernel({ x }, { encoder: maybeEncoder })),
  is<KernelResult>()(await kernel({ x }, { outputs: { y: resident } })),
];

// A result's array follows x's, and the option dtype.
declare const pass: GPUComputePassEncoder;
declare const ofRuntime: { dims: readonly number[]; type: "float32"; data: Float32Array };
const doubles = { data: new Float64Array(4), shape: [4] };
const bits = { data: new Uint16Array(4), shape: [4], dtype: "float16" } as const;
const anywhere = await init();
const uploaded = await anywhere.upload(x);
const prepared = anywhere.prepare("layerNorm", x, { eps: 0 });
export const singles: Float32Array<ArrayBuffer>[] = [
  (await nk.layerNorm(x)).data,
  (await nk.layerNorm(bits, { dtype: "float32" })).data,
  (await nk.layerNorm(bits, { returnStats: true })).rstd.data,
  (await nk.addRmsNorm(x, { residual: x, dtype: "float16" })).sum.data,
  (await nk.layerNorm(ofRuntime, { weight: ofRuntime, output: "cpu" })).data,
  (await anywhere.download(await anywhere.lpNormalize(uploaded))).data,
  prepared().data,
  prepared(x, { out: undefined }).data,
  prepared(x, { returnStats: true }).mean.data,
];
export const others: [Float64Array, Float64Array, Uint16Array, Uint16Array] = [
  (await nk.layerNorm(doubles)).data,
  prepared(doubles).data,
  (await nk.layerNorm(bits)).data,
  (await nk.layerNorm(x, { dtype: "bfloat16" })).data,
];
export const { dims } = await nk.lpNormalize(ofRuntime, { out: ofRuntime });
export const joined: GpuResult[] = [await nk.rmsNorm(x, { pass }), prepared(x, { pass })];
export const stays: ResidentResult<GPUBuffer | HeapBuffer> = await anywhere.rmsNorm(uploaded);
// @ts-expect-error: the back end may not be WebGPU.
export const unsureBuffer: GPUBuffer = uploaded.buffer;
// @ts-expect-error: it is a Float64Array.
export const wrong: Float32Array = (await nk.layerNorm(doubles)).data;
// @ts-expect-error: the option is eps.
nk.prepare("layerNorm", x, { epsilon: 0 });

// A norm's neighbours.
const positions = { data: new Int32Array(2), shape: [2] };
const fp8 = await nk.rmsNorm(x, {
  xScale: { array: x, activation: "silu" },
  rope: { cos: x, sin: x, positions },
  quantize: { dtype: "float8_e4m3fn", block: 32, scaleDtype: "e8m0" },
});
const stream = await nk.addRmsNorm(bits, { residual: x, quantize: { dtype: "int8", keep: true } });
const scales = { data: new Float32Array(2), shape: [2, 1], mine: true };
const index = await nk.lpNormalize(resident, { quantize: { dtype: "int8" }, out: { scales } });
export const bytes: [Uint8Array, Uint8Array, Int8Array, Int8Array, boolean] = [
  fp8.values.data,
  fp8.scales.data,
  stream.y.values.data,
  (await nk.download(index.values)).data,
  index.scales.mine,
];
export const widened: Float32Array[] = [
  stream.sum.data,
  stream.y.scales.data,
  stream.y.unquantized.data,
];
// @ts-expect-error: y was not kept.
export const dropped: CpuResult = fp8.unquantized;
// @ts-expect-error: a given scale has no blocks.
await nk.rmsNorm(x, { quantize: { dtype: "int8", scale: x, block: 32 } });
// @ts-expect-error: a quantized y has parts.
await nk.rmsNorm(x, { quantize: { dtype: "int8" }, out: x });
// @ts-expect-error: only norms of rows rotate.
await nk.batchNorm(x, { rope: { cos: x, sin: x } });

const open = await nk.layerNorm(x, options);
export const shape = ("y" in open ? open.y : open).shape;
// @ts-expect-error: it may have statistics.
export const unsure: unknown = open.shape;
// @ts-expect-error: y may be on the GPU.
export const elsewhere: unknown = "y" in open && open.y.data;

// @ts-expect-error: the option is eps.
await nk.layerNorm(x, { weight: x, epsilon: 1e-6 });
// @ts-expect-error: lrn has no statistics.
await nk.lrn(x, { size: 5, returnStats: true });
// @ts-expect-error: lrn has no activation.
await nk.lrn(x, { size: 5, activation: "relu" });
// @ts-expect-error: size is required.
await nk.lrn(x, {});
// @ts-expect-error: p is 1 or 2.
await nk.lpNormalize(x, { p: 3 });
// @ts-expect-error: a plain array is no tensor's data.
await nk.layerNorm({ data: [1], shape: [1] });
// @ts-expect-error: a result on the GPU has no data.
export const data: unknown = (await nk.layerNorm(resident)).data;
// @ts-expect-error: there is no such back end.
await init({ backend: "cuda" });
