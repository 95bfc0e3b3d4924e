// Replays the core's plans on a GPUDevice.
import type { Core } from "../core.js";
import { fail } from "../errors.js";
import type { Delivery, Executor, Results } from "../executor.js";
import { at, readReply, type Reply, type Result } from "../reply.js";
import { bytesOf, Request } from "../request.js";
import { cpuResult, givenFor, gpuResult } from "../results.js";
import type { CpuTensor } from "../tensor.js";
import { createBuffer, KeptBuffers, TENSOR_USAGE, Usage } from "./buffers.js";
import { compile, OwnBuffer, readDispatch, type Dispatch, type Pipeline } from "./dispatch.js";

const WORD_BYTES = 4;
const MAP_READ = 1;

/** One call on its way through the device. */
interface Job {
  readonly operation: string;
  readonly plan: Reply<Dispatch>;
  readonly isRecorded: boolean;
  /** Made for this call, and not handed to the caller. */
  readonly temporaries: Set<GPUBuffer>;
}

/** A stretch of a buffer on its way to the CPU. */
interface Download {
  readonly staging: GPUBuffer;
  readonly skipped: number;
  readonly bytes: number;
}

/** A plan reads no tensor, so the CPU back end judges the counts, by merging zeros with them. */
function checkCounts(core: Core, { operation, tensors, arguments: given }: Request): void {
  const index = tensors.findIndex((each) => each?.name === "counts" && !each.window.isOnGpu);
  if (index < 0) return;
  const counts = at(given, index);
  const { shape } = counts.value as CpuTensor;
  const value = { data: new Float32Array(1), shape, strides: shape.map(() => 0) };
  const zeros = ["means", "variances"].map((name) => ({ name, value }));
  const request = new Request(core, operation, [...zeros, counts]);
  core.during(() => core.run(request, "wasm", () => undefined));
}

export class WebGpuExecutor implements Executor {
  readonly backend = "webgpu";
  readonly deviceName: string;
  readonly core: Core;
  readonly device: GPUDevice;
  readonly #ownsDevice: boolean;
  readonly #kept: KeptBuffers;
  readonly #pipelines = new Map<number, Pipeline>();
  #loss: string | undefined;

  constructor(core: Core, device: GPUDevice, deviceName: string, ownsDevice: boolean) {
    this.core = core;
    this.device = device;
    this.deviceName = deviceName;
    this.#ownsDevice = ownsDevice;
    this.#kept = new KeptBuffers(device);
    // Weakly, or a caller's device would keep every back end that was made on it.
    const executor = new WeakRef(this);
    void device.lost.then(WebGpuExecutor.#noteLoss.bind(undefined, executor));
  }

  static #noteLoss(executor: WeakRef<WebGpuExecutor>, { message }: GPUDeviceLostInfo): void {
    const alive = executor.deref();
    if (alive !== undefined) alive.#loss = message;
  }

  get isLost(): boolean {
    return this.#loss !== undefined;
  }

  /** Tells the planner what the device can do, which it must try in part. */
  async probe(isMetal: boolean): Promise<void> {
    const { limits, features } = this.device;
    const facts = [
      limits.maxStorageBufferBindingSize,
      limits.maxBufferSize,
      limits.maxComputeInvocationsPerWorkgroup,
      limits.maxComputeWorkgroupSizeX,
      limits.maxComputeWorkgroupsPerDimension,
      limits.maxStorageBuffersPerShaderStage,
      limits.maxComputeWorkgroupStorageSize,
      limits.maxBindingsPerBindGroup,
      limits.maxUniformBufferBindingSize,
      limits.minStorageBufferOffsetAlignment,
      limits.minUniformBufferOffsetAlignment,
      Number(features.has("subgroups")),
      Number(isMetal),
    ];
    const plan = this.core.during(() =>
      readReply(this.core.ask("init", "configure", facts), readDispatch),
    );
    const job: Job = { operation: "init", plan, isRecorded: false, temporaries: new Set() };
    try {
      const download = await this.#submit(job, (encoder) => {
        const { bytes } = at(plan.buffers, 0);
        const buffer = this.#create(job, TENSOR_USAGE, bytes);
        this.#record(job, [buffer], encoder);
        return this.#startDownload(job, buffer, 0, bytes, encoder);
      });
      const found = new Uint32Array((await this.#finishDownload(job, download)).slice().buffer);
      this.core.ask("init", "settle", [...found]);
    } finally {
      for (const buffer of job.temporaries) buffer.destroy();
    }
  }

  async run(request: Request, { output, encoder, prefersBits }: Delivery): Promise<Results> {
    const { operation } = request;
    this.#requireAlive(operation);
    const plan = this.core.during(() => this.core.run(request, "webgpu", readDispatch));
    if (operation === "merge_moments") checkCounts(this.core, request);
    const job: Job = { operation, plan, isRecorded: encoder !== undefined, temporaries: new Set() };
    const goesToCpu = ({ argument }: Result): boolean =>
      argument < 0 ? output === "cpu" : !at(request.tensors, argument).window.isOnGpu;
    if (job.isRecorded && plan.results.some(goesToCpu)) {
      fail(
        "invalid_value",
        operation,
        "a result is to be on the CPU, but with an encoder none can be read back",
      );
    }

    const encode = (into: GPUCommandEncoder) => {
      const buffers = this.#buffersOf(job, request);
      this.#record(job, buffers, into);
      return plan.results.map((result) => {
        const buffer = at(buffers, result.buffer);
        const download = goesToCpu(result)
          ? this.#startDownload(job, buffer, result.begin, result.end, into)
          : undefined;
        return { result, buffer, download };
      });
    };
    try {
      const outcomes = encoder === undefined ? await this.#submit(job, encode) : encode(encoder);
      const results: Results = {};
      const leftovers: WeakRef<GPUBuffer>[] = [];
      for (const { result, buffer, download } of outcomes) {
        results[result.name] =
          download === undefined
            ? (givenFor(request, result) ??
              gpuResult(result, buffer, result.size > 0 ? leftovers : []))
            : cpuResult(request, result, await this.#finishDownload(job, download), prefersBits);
      }
      for (const { buffer, download } of outcomes) {
        if (download === undefined) job.temporaries.delete(buffer);
      }
      if (job.isRecorded) {
        // The caller has yet to submit what uses them, but can't once a result is destroyed. They
        // go then, unless the collector comes first.
        for (const buffer of job.temporaries) leftovers.push(new WeakRef(buffer));
        job.temporaries.clear();
      }
      return results;
    } finally {
      for (const buffer of job.temporaries) buffer.destroy();
    }
  }

  dispose(): void {
    this.#kept.clear();
    if (this.#ownsDevice) this.device.destroy();
  }

  #requireAlive(operation: string): void {
    if (this.#loss === undefined) return;
    const reason = this.#loss === "" ? "" : ` (${this.#loss})`;
    fail("device_failure", operation, `the WebGPU device is lost${reason}`);
  }

  #create(job: Job, usage: number, contents: Uint8Array | number): GPUBuffer {
    const buffer = createBuffer(this.device, job.operation, usage, contents);
    job.temporaries.add(buffer);
    return buffer;
  }

  #buffersOf(job: Job, { regions, tensors }: Request): GPUBuffer[] {
    const [usage, usageName] =
      job.operation === "download" ? [Usage.copySrc, "COPY_SRC"] : [Usage.storage, "STORAGE"];
    for (const tensor of tensors) {
      if (!tensor?.window.isOnGpu) continue;
      if (((tensor.window.memory as GPUBuffer).usage & usage) !== 0) continue;
      fail(
        "invalid_value",
        job.operation,
        `${tensor.name}.buffer has other usages, but must have ${usageName}`,
      );
    }
    return job.plan.buffers.map(({ bytes }, i) => {
      const region = regions[i];
      if (region?.isOnGpu) return region.memory as GPUBuffer;
      return this.#create(job, TENSOR_USAGE, region?.isRead ? bytesOf(region) : bytes);
    });
  }

  /** Whatever can throw comes before the pass, which would leave a caller's encoder locked. */
  #record(job: Job, buffers: readonly GPUBuffer[], encoder: GPUCommandEncoder): void {
    const { operation, plan, isRecorded } = job;
    if (plan.steps.length === 0) return;
    const uniforms = this.#kept.uniforms(operation, plan.uniforms, isRecorded);
    const upload = plan.upload.length > 0 ? [this.#create(job, Usage.storage, plan.upload)] : [];
    const bufferOf = (number: number): GPUBuffer => {
      if (number >= 0) return at(buffers, number);
      if (number === OwnBuffer.upload) return at(upload, 0);
      const bytes = number === OwnBuffer.scratch ? plan.scratchBytes : undefined;
      return this.#kept.shared(operation, number, isRecorded, bytes);
    };
    const steps = plan.steps.map((dispatch) => {
      const { layout, pipeline } = this.#pipelineOf(dispatch);
      const resources = [
        { buffer: uniforms, ...dispatch.uniforms },
        ...dispatch.bindings.map(({ buffer, offset, size }) => ({
          buffer: bufferOf(buffer),
          offset,
          size,
        })),
      ];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      return { dispatch, pipeline, group: this.device.createBindGroup({ layout, entries }) };
    });

    const pass = encoder.beginComputePass();
    for (const { dispatch, pipeline, group } of steps) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(...dispatch.workgroups);
    }
    pass.end();
  }

  #pipelineOf(dispatch: Dispatch): Pipeline {
    const pipeline =
      this.#pipelines.get(dispatch.program) ?? compile(this.device, this.core, dispatch);
    this.#pipelines.set(dispatch.program, pipeline);
    return pipeline;
  }

  /** Resolves once the device has accepted the work, which may still be running. */
  async #submit<T>(job: Job, encode: (encoder: GPUCommandEncoder) => T): Promise<T> {
    const { device } = this;
    let encoded: T;
    let reports: Promise<(GPUError | null)[]>;
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    try {
      const encoder = device.createCommandEncoder();
      encoded = encode(encoder);
      device.queue.submit([encoder.finish()]);
    } finally {
      // Some implementations reject these when the device is lost.
      reports = Promise.all([device.popErrorScope(), device.popErrorScope()]).catch(() => []);
    }
    const [exhaustion, misuse] = await reports;
    this.#requireAlive(job.operation);
    if (!exhaustion && !misuse) return encoded;
    // Any of them may have been made in vain.
    this.#kept.clear();
    if (exhaustion) fail("out_of_memory", job.operation, "out of memory on the WebGPU device");
    fail("device_failure", job.operation, `WebGPU reported: ${misuse?.message ?? ""}`);
  }

  #startDownload(
    job: Job,
    from: GPUBuffer,
    begin: number,
    end: number,
    encoder: GPUCommandEncoder,
  ): Download {
    const skipped = begin % WORD_BYTES;
    const words = Math.ceil((skipped + end - begin) / WORD_BYTES) * WORD_BYTES;
    const staging = this.#create(job, Usage.mapRead | Usage.copyDst, words);
    encoder.copyBufferToBuffer(from, begin - skipped, staging, 0, words);
    return { staging, skipped, bytes: end - begin };
  }

  /** Valid until the job's temporaries are destroyed. */
  async #finishDownload(job: Job, { staging, skipped, bytes }: Download): Promise<Uint8Array> {
    try {
      await staging.mapAsync(MAP_READ);
    } catch (error) {
      // The news of a loss may come just after.
      await new Promise((resolve) => setTimeout(resolve));
      this.#requireAlive(job.operation);
      throw error;
    }
    return new Uint8Array(staging.getMappedRange(), skipped, bytes);
  }
}
