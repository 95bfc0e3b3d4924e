import type { Backend } from "./core.js";
import { fail, optionsOf } from "./errors.js";
import { execute, type Executor } from "./executor.js";
import { createKernel, type Kernel, type GetKernelOptions } from "./kernel.js";
import { open, type InitOptions, type Opened } from "./open.js";
import type * as Op from "./options.js";
import { holdsBits, looksLikeTensor, type Argument } from "./request.js";
import type { CpuResult, CpuTensor, GpuResult, GpuTensor, Tensor } from "./tensor.js";

/** The operators, on one back end. Each rejects with a `NormkitError`. */
export class Normkit {
  readonly backend: Backend;
  /** The adapter, or what else does the work. */
  readonly deviceName: string;
  /** With `"webgpu"`, the device that GPU tensors belong to. */
  readonly device: GPUDevice | undefined;
  /** Why each back end that was tried first could not be used. */
  readonly skipped: Readonly<Partial<Record<Backend, string>>>;
  #executor: Executor | undefined;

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
    X extends Tensor,
    const O extends Op.Only<O, Op.LpNormalizeOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Op.Y<X, O>> {
    return this.#call("lp_normalize", x, options);
  }

  /** (x − mean) · rstd · weight + bias, where rstd = 1/√(variance + eps). */
  layerNorm<
    X extends Tensor,
    const O extends Op.Only<O, Op.LayerNormOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Op.Normalized<X, O, "mean" | "rstd">> {
    return this.#call("layer_norm", x, options);
  }

  /** x / (bias + alpha/size · Σx²)^beta, summed over `size` neighbouring channels. */
  lrn<X extends Tensor, const O extends Op.Only<O, Op.LrnOptions>>(
    x: X,
    options: O,
  ): Promise<Op.Y<X, O>> {
    return this.#call("lrn", x, options);
  }

  /** `layerNorm` from the caller's mean and variance. */
  normalize<X extends Tensor, const O extends Op.Only<O, Op.NormalizeOptions>>(
    x: X,
    options: O,
  ): Promise<Op.Normalized<X, O, "rstd">> {
    return this.#call("normalize", x, options);
  }

  /** The mean and the variance, divided by N. */
  moments<X extends Tensor, const O extends Op.Only<O, Op.MomentsOptions> | undefined = undefined>(
    x: X,
    ...[options]: Op.Optional<O>
  ): Promise<Op.Moments<X, O>> {
    return this.#call("moments", x, options);
  }

  /** The moments of a whole from those of its parts, which are stacked on axis 0. */
  mergeMoments<X extends Tensor, const O extends Op.Only<O, Op.MergeMomentsOptions>>(
    means: X,
    options: O,
  ): Promise<Op.Moments<X, O>> {
    return this.#call("merge_moments", means, options, "means");
  }

  /** x / √(mean(x²) + eps) · (weight + weightOffset). */
  rmsNorm<X extends Tensor, const O extends Op.Only<O, Op.RmsNormOptions> | undefined = undefined>(
    x: X,
    ...[options]: Op.Optional<O>
  ): Promise<Op.Normalized<X, O, "rstd">> {
    return this.#call("rms_norm", x, options);
  }

  /** sum = x + residual, rounded to x's type, and y = `layerNorm` of that. */
  addLayerNorm<X extends Tensor, const O extends Op.Only<O, Op.AddLayerNormOptions>>(
    x: X,
    options: O,
  ): Promise<Op.Added<X, O, "mean" | "rstd">> {
    return this.#call("add_layer_norm", x, options);
  }

  /** As `addLayerNorm`, with `rmsNorm`. */
  addRmsNorm<X extends Tensor, const O extends Op.Only<O, Op.AddRmsNormOptions>>(
    x: X,
    options: O,
  ): Promise<Op.Added<X, O, "rstd">> {
    return this.#call("add_rms_norm", x, options);
  }

  /** `layerNorm` over each of a sample's `groups` runs of channels, which are on axis 1. */
  groupNorm<X extends Tensor, const O extends Op.Only<O, Op.GroupNormOptions>>(
    x: X,
    options: O,
  ): Promise<Op.Normalized<X, O, "mean" | "rstd">> {
    return this.#call("group_norm", x, options);
  }

  /** `layerNorm` over each channel of each sample. */
  instanceNorm<
    X extends Tensor,
    const O extends Op.Only<O, Op.InstanceNormOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Op.Normalized<X, O, "mean" | "rstd">> {
    return this.#call("instance_norm", x, options);
  }

  /** Normalizes each channel, from the given statistics or the batch's own. */
  batchNorm<
    X extends Tensor,
    const O extends Op.Only<O, Op.BatchNormOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Op.Normalized<X, O, "mean" | "variance">> {
    return this.#call("batch_norm", x, options);
  }

  /** (x − mean) / (√variance + 1e-9). */
  meanVarianceNormalize<
    X extends Tensor,
    const O extends Op.Only<O, Op.MeanVarianceNormalizeOptions> | undefined = undefined,
  >(x: X, ...[options]: Op.Optional<O>): Promise<Op.Y<X, O>> {
    return this.#call("mean_variance_normalize", x, options);
  }

  /** Copies a tensor to the WebGPU device. */
  async upload(x: CpuTensor): Promise<GpuResult> {
    if (isOnGpu(x)) fail("invalid_value", "upload", "x is on the GPU, but must be on the CPU");
    return this.#call("upload", x, { output: "gpu" });
  }

  /** Copies a tensor from the WebGPU device. Its buffer needs the usage COPY_SRC. */
  download(x: GpuTensor): Promise<CpuResult> {
    return this.#call("download", x, { output: "cpu" });
  }

  /** As the package's `getKernel`, on this back end. */
  getKernel(id: string, options?: GetKernelOptions): Promise<Kernel> {
    return createKernel(id, options, (operation) => this.#requireExecutor(operation));
  }

  /** Frees what the back end keeps, and the device unless it is the caller's. Later calls reject. */
  dispose(): void {
    this.#executor?.dispose();
    this.#executor = undefined;
  }

  #requireExecutor(operation: string): Executor {
    return this.#executor ?? fail("unavailable", operation, "this back end has been disposed of");
  }

  async #call<T>(operation: string, x: unknown, given: unknown, xName = "x"): Promise<T> {
    const { output, encoder, out, ...options } = optionsOf(operation, "options", given);
    const isPair = operation.startsWith("add_") && Array.isArray(out) && out.length === 2;
    const outputs: Argument[] = isPair
      ? out.map((value: unknown, i) => ({ name: `out[${String(i)}]`, value, isOutput: true }))
      : [{ name: "out", value: out, isOutput: true }];
    const results = await execute(this.#requireExecutor(operation), {
      operation,
      arguments: [
        { name: xName, value: x },
        ...Object.entries(options).map(([name, value]) => ({ name, value })),
        ...outputs,
      ],
      output: output ?? (encoder !== undefined || (isOnGpu(x) && this.device) ? "gpu" : "cpu"),
      encoder,
      prefersBits: holdsBits(x),
    });
    return (Object.keys(results).length === 1 ? results.y : results) as T;
  }
}

function isOnGpu(x: unknown): boolean {
  return looksLikeTensor(x) && x.data === undefined;
}

/** Starts a back end: WebGPU if there is an adapter and WebAssembly if not, unless one is named. */
export async function init(options?: InitOptions): Promise<Normkit> {
  return new Normkit(await open(options));
}
