export type { Backend } from "./core.js";
export { NormkitError, type ErrorCode } from "./errors.js";
export type {
  GetKernelOptions,
  Kernel,
  KernelCallOptions,
  KernelCpuResult,
  KernelGpuResult,
  KernelInputs,
  KernelOutputSpec,
  KernelResult,
} from "./kernel.js";
export { init, type Normkit } from "./normkit.js";
export type { InitOptions } from "./open.js";
export type * from "./options.js";
export type { Added, Fresh, Moments, Normalized, Prepared, Quantized, Y } from "./returns.js";
export { disposeSharedKernelRuntime, getKernel } from "./shared.js";
export type {
  AnyTensor,
  CpuResult,
  CpuTensor,
  DType,
  FloatData,
  GpuResult,
  GpuTensor,
  HeapBuffer,
  ResidentResult,
  ResidentTensor,
  RuntimeTensor,
  Tensor,
} from "./tensor.js";
// The names that @huggingface/kernels has for them.
export type {
  CpuResult as KernelCpuTensorOutput,
  CpuTensor as KernelCpuTensor,
  DType as KernelDtype,
  DType as KernelStorageDtype,
  GpuResult as KernelGpuTensor,
  GpuResult as KernelGpuTensorOutput,
} from "./tensor.js";
