import { call, prepare, type ExecutorFor } from "./call.js";
import type { Backend } from "./core.js";
import { describe, fail } from "./errors.js";
import type { Executor } from "./executor.js";
import { createKernel, type Kernel, type GetKernelOptions } from "./kernel.js";
import { open, type InitOptions, type Opened } from "./open.js";
import type * as Op from "./options.js";
import type { OnCpu, Prepared, Returns, TypeOf } from "./returns.js";
import type {
  AnyTensor,
  CpuTensor,
  HeapBuffer,
  ResidentResult,
  ResidentTensor,
  RuntimeTensor,
} from "./tensor.js";

const NOT_OPERATORS = [
  "constructor",
  "prepare",
  "upload",
  "download",
  "getKernel",
  "dispose",
  "heapBytes",
];

/**
 * The operators, on one back end. Each rejects with a `NormkitError`. `Buffer` is what its resident
 * tensors lie in.
 */
export class Normkit<Buffer = GPUBuffer | HeapBuffer> {
  readonly backend: Backend;
  /** The adapter, or what else does the work. */
  readonly deviceName: string;
  /** With `"webgpu"`, the device that GPU tensors belong to. */
  readonly device: GPUDevice | undefined;
  /** Why each back end that was tried first could not be used. */
  readonly skipped: Readonly<Partial<Record<Backend, string>>>;
  #executor: Executor | undefined;
  readonly #executorFor: ExecutorFor = (operation) =>
    this.#executor ?? fail("unavailable", operation, "this back end has been disposed of");

  /** Use `init`. */
  constructor({ executor, skipped }: Opened) {
    this.backend = executor.backend;
    this.deviceName = executor.deviceName;
    this.device = executor.device;
    this.skipped = skipped;
    this.#executor = executor;
  }

  /** The size of the WebAssembly memory, which grows to what the largest call needed. */
  get heapBytes(): number {
    return this.#executor?.core.memory.byteLength ?? 0;
  }

  /** x / max(‖x‖ₚ, eps), and 0 where that divisor is 0. */
  lpNormalize<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.LpNormalizeOptions & Op.Quantizing> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["lpNormalize"]> {
    return this.#call("lp_normalize", x, options);
  }

  /** (x − mean) · rstd · weight + bias, where rstd = 1/√(variance + eps). */
  layerNorm<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.LayerNormOptions & Op.Quantizing> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["layerNorm"]> {
    return this.#call("layer_norm", x, options);
  }

  /** x / (bias + alpha/size · Σx²)^beta, summed over `size` neighbouring channels. */
  lrn<X extends AnyTensor, const O extends Op.Only<O, Op.LrnOptions>>(
    x: X,
    options: O,
  ): Promise<Returns<X, O>["lrn"]> {
    return this.#call("lrn", x, options);
  }

  /** `layerNorm` from the caller's mean and variance. */
  normalize<X extends AnyTensor, const O extends Op.Only<O, Op.NormalizeOptions>>(
    x: X,
    options: O,
  ): Promise<Returns<X, O>["normalize"]> {
    return this.#call("normalize", x, options);
  }

  /** The mean and the variance, divided by N. */
  moments<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.MomentsOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["moments"]> {
    return this.#call("moments", x, options);
  }

  /** The moments of a whole from those of its parts, which are stacked on axis 0. */
  mergeMoments<X extends AnyTensor, const O extends Op.Only<O, Op.MergeMomentsOptions>>(
    means: X,
    options: O,
  ): Promise<Returns<X, O>["mergeMoments"]> {
    return this.#call("merge_moments", means, options);
  }

  /** x / √(mean(x²) + eps) · (weight + weightOffset). */
  rmsNorm<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.RmsNormOptions & Op.Quantizing> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["rmsNorm"]> {
    return this.#call("rms_norm", x, options);
  }

  /** sum = x · xScale + residual, rounded to the residual's type, and y = `layerNorm` of that. */
  addLayerNorm<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.AddLayerNormOptions & Op.Quantizing>,
  >(x: X, options: O): Promise<Returns<X, O>["addLayerNorm"]> {
    return this.#call("add_layer_norm", x, options);
  }

  /** As `addLayerNorm`, with `rmsNorm`. */
  addRmsNorm<X extends AnyTensor, const O extends Op.Only<O, Op.AddRmsNormOptions & Op.Quantizing>>(
    x: X,
    options: O,
  ): Promise<Returns<X, O>["addRmsNorm"]> {
    return this.#call("add_rms_norm", x, options);
  }

  /** `layerNorm` over each of a sample's `groups` runs of channels, which are on axis 1. */
  groupNorm<X extends AnyTensor, const O extends Op.Only<O, Op.GroupNormOptions>>(
    x: X,
    options: O,
  ): Promise<Returns<X, O>["groupNorm"]> {
    return this.#call("group_norm", x, options);
  }

  /** `layerNorm` over each channel of each sample. */
  instanceNorm<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.InstanceNormOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["instanceNorm"]> {
    return this.#call("instance_norm", x, options);
  }

  /** Normalizes each channel, from the given statistics or the batch's own. */
  batchNorm<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.BatchNormOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["batchNorm"]> {
    return this.#call("batch_norm", x, options);
  }

  /** (x − mean) / (√variance + 1e-9). */
  meanVarianceNormalize<
    X extends AnyTensor,
    const O extends Op.Only<O, Op.MeanVarianceNormalizeOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Returns<X, O>["meanVarianceNormalize"]> {
    return this.#call("mean_variance_normalize", x, options);
  }

  /**
   * Checks and plans a call of an operator, and gives a function that makes it synchronously. On
   * `"webgpu"` its results must stay on the GPU.
   */
  prepare<
    Method extends keyof Op.OptionsOf,
    X extends AnyTensor,
    const O extends Op.Only<O, Op.OptionsOf[Method]> | undefined = undefined,
  >(method: Method, x: X, ...[options]: Op.Optional<O>): Prepared<Method, X, O> {
    if (!Object.hasOwn(Normkit.prototype, method) || NOT_OPERATORS.includes(method)) {
      const problem = `method is ${describe(method)}, but must name an operator, such as 'layerNorm'`;
      fail("invalid_value", "prepare", problem);
    }
    const operation = method.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    return prepare(this.#executorFor, operation, x, options) as Prepared<Method, X, O>;
  }

  /** Copies a tensor into the back end's own memory, where calls use it without copying. */
  upload<X extends CpuTensor | RuntimeTensor>(x: X): Promise<ResidentResult<Buffer, Uploaded<X>>> {
    return this.#call("upload", x, { output: "resident" });
  }

  /** Copies a tensor from the back end's memory. A `GPUBuffer` needs the usage COPY_SRC. */
  download<X extends ResidentTensor | RuntimeTensor>(x: X): Promise<OnCpu<X, TypeOf<X>>> {
    return this.#call("download", x, { output: "cpu" });
  }

  /** As the package's `getKernel`, on this back end. */
  getKernel(id: string, options?: GetKernelOptions): Promise<Kernel> {
    return createKernel(id, options, this.#executorFor);
  }

  /** Frees what the back end keeps, and the device unless it is the caller's. Later calls reject. */
  dispose(): void {
    this.#executor?.dispose();
    this.#executor = undefined;
  }

  #call<T>(operation: string, x: unknown, options: unknown): Promise<T> {
    return call(this.#executorFor, operation, x, options) as Promise<T>;
  }
}

/** Counts may be integers, which no result is. */
type Uploaded<X> = [TypeOf<X>] extends [never] ? "int32" | "int64" : TypeOf<X>;

type OnWebGpu =
  { readonly backend: "webgpu" } | { readonly device: GPUDevice; readonly backend?: undefined };

/** Starts a back end: WebGPU if there is a GPU for it and WebAssembly if not, unless one is named. */
export function init(options: InitOptions & OnWebGpu): Promise<Normkit<GPUBuffer>>;
export function init(options?: InitOptions): Promise<Normkit>;
export async function init(options?: InitOptions): Promise<Normkit> {
  return new Normkit(await open(options));
}
