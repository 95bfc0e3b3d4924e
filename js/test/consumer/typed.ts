// Only compiled. Each result must have the type that the call's arguments imply.
import { getKernel, init, NormkitError } from "normkit";
import type { Backend, CpuResult, ErrorCode, GpuResult, KernelGpuTensor } from "normkit";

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
