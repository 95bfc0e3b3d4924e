// Replays the core's plans on a GPUDevice.
import type { Core } from "../core.js";
import { fail } from "../errors.js";
import { deliveryOf, type Delivery, type Executor } from "../executor.js";
import { bytesOf } from "../given.js";
import { Plans } from "../plans.js";
import { at, readReply, type Reply, type Result } from "../reply.js";
import { Request } from "../request.js";
import { cpuResult, gather, givenFor, residentResult, type Results } from "../results.js";
import { WasmExecutor } from "../wasm.js";
import { createBuffer, SharedBuffers, TENSOR_USAGE, Usage } from "./buffers.js";
import { compile, OwnBuffer, readDispatch, type Dispatch, type Pipeline } from "./dispatch.js";
import { Plan } from "./plan.js";

const WORD_BYTES = 4;
const MAP_READ = 1;

/** One call on its way through the device. */
interface Job {
  readonly operation: string;
  readonly plan: Plan;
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

function goesToCpu(request: Request, { output }: Delivery, result: Result): boolean {
  const given = givenFor(request, result);
  return given === undefined ? output === "cpu" : given.place === "host";
}

function destroyTemporaries({ temporaries }: Job): void {
  for (const buffer of temporaries) buffer.destroy();
}

export class WebGpuExecutor implements Executor {
  readonly backend = "webgpu";
  readonly deviceName: string;
  readonly core: Core;
  readonly device: GPUDevice;
  readonly #ownsDevice: boolean;
  readonly #shared: SharedBuffers;
  readonly #plans: Plans<Plan>;
  readonly #pipelines = new Map<number, Pipeline>();
  #cpu: WasmExecutor | undefined;
  #loss: string | undefined;

  constructor(core: Core, device: GPUDevice, deviceName: string, ownsDevice: boolean) {
    this.core = core;
    this.device = device;
    this.deviceName = deviceName;
    this.#ownsDevice = ownsDevice;
    this.#shared = new SharedBuffers(device);
    this.#plans = new Plans(
      (request) => this.#planOf(request.operation, core.plan(request, "webgpu", readDispatch)),
      (plan) => {
        plan.letGo();
      },
    );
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
    const plan = this.#planOf(
      "init",
      readReply(this.core.ask("init", "configure", facts), readDispatch),
    );
    const job: Job = { operation: "init", plan, isRecorded: false, temporaries: new Set() };
    try {
      const download = await this.#submit(job, (encoder) => {
        const bytes = at(plan.reply.buffers, 0);
        const buffer = this.#create(job, TENSOR_USAGE, bytes);
        this.#record(job, [buffer], encoder, undefined);
        return this.#startDownload(job, buffer, 0, bytes, encoder);
      });
      const found = new Uint32Array((await this.#finishDownload(job, download)).slice().buffer);
      this.core.ask("init", "settle", [...found]);
    } finally {
      destroyTemporaries(job);
      plan.letGo();
    }
  }

  prepare(request: Request, delivery: Delivery): void {
    this.#start(request, delivery).plan.compile();
  }

  run(request: Request, delivery: Delivery): Results | Promise<Results> {
    const job = this.#start(request, delivery);
    if (!job.isRecorded && !delivery.isSynchronous) return this.#runChecked(job, request, delivery);
    try {
      const buffers = this.#buffersOf(job, request);
      if (job.isRecorded) {
        this.#record(job, buffers, delivery.encoder, delivery.pass);
      } else {
        const encoder = this.device.createCommandEncoder();
        this.#record(job, buffers, encoder, undefined);
        this.device.queue.submit([encoder.finish()]);
      }
      const leftovers: WeakRef<GPUBuffer>[] = [];
      const results = gather(job.plan.reply.results, (result) =>
        this.#handOver(job, request, result, buffers, leftovers),
      );
      if (job.isRecorded && job.temporaries.size > 0) {
        // The caller has yet to submit what uses them, but can't once a result is destroyed. They
        // go then, unless the collector comes first.
        for (const buffer of job.temporaries) leftovers.push(new WeakRef(buffer));
        job.temporaries.clear();
      }
      return results;
    } finally {
      destroyTemporaries(job);
    }
  }

  dispose(): void {
    this.#forgetAll();
    if (this.#ownsDevice) this.device.destroy();
  }

  #forgetAll(): void {
    this.#shared.clear();
    this.#plans.trim(0);
  }

  #planOf(operation: string, reply: Reply<Dispatch>): Plan {
    return new Plan(this.device, operation, reply, (dispatch) => {
      const pipeline =
        this.#pipelines.get(dispatch.program) ?? compile(this.device, this.core, dispatch);
      this.#pipelines.set(dispatch.program, pipeline);
      return pipeline;
    });
  }

  /** Makes every check that needs no answer from the device. */
  #start(request: Request, delivery: Delivery): Job {
    const { operation } = request;
    this.#requireAlive(operation);
    const plan = this.#plans.for(request);
    if (operation === "merge_moments") this.#checkCounts(request);
    const isRecorded = delivery.encoder !== undefined || delivery.pass !== undefined;
    if (
      (isRecorded || delivery.isSynchronous) &&
      plan.reply.results.some((result) => goesToCpu(request, delivery, result))
    ) {
      const reason = isRecorded
        ? "in a recorded call none can be read back"
        : "on webgpu a prepared call can't read one back; on wasm it can";
      fail("invalid_value", operation, `a result is to be on the CPU, but ${reason}`);
    }
    const usage = operation === "download" ? Usage.copySrc : Usage.storage;
    for (const tensor of request.tensors) {
      if (tensor?.place !== "gpu" || ((tensor.memory as GPUBuffer).usage & usage) !== 0) continue;
      const name = usage === Usage.storage ? "STORAGE" : "COPY_SRC";
      fail(
        "invalid_value",
        operation,
        `${tensor.name}.buffer has other usages, but must have ${name}`,
      );
    }
    return { operation, plan, isRecorded, temporaries: new Set() };
  }

  /** A plan reads no tensor, so the CPU judges the counts, by merging zeros with them. */
  #checkCounts({ operation, tensors }: Request): void {
    const counts = tensors.find((each) => each?.name === "counts" && each.place === "host");
    if (counts === undefined) return;
    const { shape, value } = counts;
    const zeros = { data: new Float32Array(1), shape, strides: shape.map(() => 0) };
    const request = new Request(this.core, "wasm", operation);
    request.add("means", zeros).add("variances", zeros).add("counts", value).finish();
    (this.#cpu ??= new WasmExecutor(this.core)).run(
      request,
      deliveryOf("wasm", operation, {}, false, false),
    );
  }

  /** Submits a call, waits for the device's verdict, and reads back what goes to the CPU. */
  async #runChecked(job: Job, request: Request, delivery: Delivery): Promise<Results> {
    const { results } = job.plan.reply;
    try {
      const { buffers, downloads } = await this.#submit(job, (encoder) => {
        const buffers = this.#buffersOf(job, request);
        this.#record(job, buffers, encoder, undefined);
        const downloads = results.map((result) =>
          goesToCpu(request, delivery, result)
            ? this.#startDownload(
                job,
                at(buffers, result.buffer),
                result.begin,
                result.end,
                encoder,
              )
            : undefined,
        );
        return { buffers, downloads };
      });
      const contents: (Uint8Array | undefined)[] = [];
      for (const each of downloads) contents.push(each && (await this.#finishDownload(job, each)));
      return gather(results, (result, i) => {
        const bytes = contents[i];
        return bytes === undefined
          ? this.#handOver(job, request, result, buffers, [])
          : cpuResult(request, result, bytes, delivery.prefersBits);
      });
    } finally {
      destroyTemporaries(job);
    }
  }

  /** A result that stays on the GPU. */
  #handOver(
    job: Job,
    request: Request,
    result: Result,
    buffers: readonly GPUBuffer[],
    leftovers: readonly WeakRef<GPUBuffer>[],
  ): object {
    const given = givenFor(request, result);
    if (given !== undefined) return given.value as object;
    const buffer = at(buffers, result.buffer);
    job.temporaries.delete(buffer);
    return residentResult(result, buffer, result.size > 0 ? leftovers : []);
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

  #buffersOf(job: Job, { regions }: Request): GPUBuffer[] {
    const { buffers, results } = job.plan.reply;
    return buffers.map((bytes, i) => {
      const region = regions[i];
      if (region?.place === "gpu") return region.memory as GPUBuffer;
      if (region === undefined && !results.some(({ buffer }) => buffer === i)) {
        return this.#shared.get(job.operation, OwnBuffer.temporaries, job.isRecorded, bytes);
      }
      return this.#create(job, TENSOR_USAGE, region?.isRead ? bytesOf(region) : bytes);
    });
  }

  /** Into `joined`, or else into a new pass of `encoder`. */
  #record(
    { plan, isRecorded, temporaries }: Job,
    buffers: readonly GPUBuffer[],
    encoder: GPUCommandEncoder | undefined,
    joined: GPUComputePassEncoder | undefined,
  ): void {
    if (plan.reply.steps.length === 0) return;
    const groups = plan.bind(buffers, this.#shared, isRecorded, temporaries.size === 0);
    const pass = joined ?? encoder?.beginComputePass();
    if (pass) plan.dispatch(pass, groups);
    if (pass !== joined) pass?.end();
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
    this.#forgetAll();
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
