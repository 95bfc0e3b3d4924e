import type { GpuTensor, Normkit } from "normkit";
import type { Contestant } from "./contestant.js";
import { QUAD_BYTES, recordCopy } from "./gpu-copy.js";
import { invoke } from "./invoke.js";
import { BYTES, load, store } from "./precision.js";
import {
  byteLengthOf,
  mapInputs,
  trafficBytes,
  type Input,
  type Inputs,
  type Outputs,
  type Problem,
} from "./problem.js";

export interface Operands {
  readonly inputs: Inputs<GpuTensor>;
  readonly outputs: Outputs<GpuTensor>;
}

const Usage = { mapRead: 1, copySrc: 4, copyDst: 8, storage: 128 };
const TENSOR_USAGE = Usage.storage | Usage.copySrc | Usage.copyDst;
const MAP_READ = 1;
const WORD_BYTES = 4;

const MIB = 2 ** 20;
/** Several times any GPU's cache. */
const ROTATED_BYTES = 256 * MIB;
const MAX_SETS = 16;

/** A small tensor would be in the cache in a real model too. */
function setCount(bytes: number): number {
  return bytes < MIB ? 1 : Math.min(Math.max(Math.ceil(ROTATED_BYTES / bytes), 2), MAX_SETS);
}

/** A problem's inputs and outputs on the GPU, in several sets that calls use in turn. */
export class GpuArena {
  readonly device: GPUDevice;
  readonly problem: Problem;
  readonly #buffers: GPUBuffer[] = [];
  readonly #sets: Operands[];
  #turn = 0;

  constructor(device: GPUDevice, problem: Problem) {
    this.device = device;
    this.problem = problem;
    const { x, residual } = problem.inputs;
    const inputs = mapInputs(problem.inputs, (input) => this.#upload(input));
    this.#sets = Array.from({ length: setCount(trafficBytes(problem)) }, (_, i) => ({
      inputs:
        i === 0
          ? inputs
          : { ...inputs, x: this.#upload(x), residual: residual && this.#upload(residual) },
      outputs: { y: this.#allocate(x), sum: residual && this.#allocate(residual) },
    }));
  }

  /** `bind` prepares, once for each set, a call that submits its own work. */
  contestant(bind: (operands: Operands) => () => Promise<unknown>): Contestant {
    const bound = this.#sets.map((operands) => ({ operands, call: bind(operands) }));
    return {
      batch: async (calls) => {
        for (let i = 0; i < calls; i++) await this.#next(bound).call();
        await this.device.queue.onSubmittedWorkDone();
      },
      sample: (indices) => {
        const { operands, call } = this.#next(bound);
        return this.#sample(operands, call, indices);
      },
    };
  }

  normkit(normkit: Normkit): Contestant {
    const { workload } = this.problem;
    return this.contestant(({ inputs, outputs }) => {
      return () => invoke(normkit, workload, inputs, { outputs });
    });
  }

  recorded(normkit: Normkit): Contestant {
    return this.#inOneEncoder((encoder, { inputs, outputs }) =>
      invoke(normkit, this.problem.workload, inputs, { outputs, encoder }),
    );
  }

  copy(): Contestant {
    return this.#inOneEncoder((encoder, { inputs: { x, residual }, outputs: { y, sum } }) => {
      recordCopy(this.device, encoder, x.buffer, y.buffer);
      if (residual && sum) recordCopy(this.device, encoder, residual.buffer, sum.buffer);
    });
  }

  destroy(): void {
    for (const buffer of this.#buffers) buffer.destroy();
  }

  #next<T>(perSet: readonly T[]): T {
    return perSet[this.#turn++ % perSet.length] as T;
  }

  #inOneEncoder(record: (encoder: GPUCommandEncoder, operands: Operands) => unknown): Contestant {
    const run = async (sets: readonly Operands[]): Promise<void> => {
      const encoder = this.device.createCommandEncoder();
      for (const operands of sets) await record(encoder, operands);
      this.device.queue.submit([encoder.finish()]);
      await this.device.queue.onSubmittedWorkDone();
    };
    return {
      batch: (calls) => run(Array.from({ length: calls }, () => this.#next(this.#sets))),
      sample: (indices) => {
        const operands = this.#next(this.#sets);
        return this.#sample(operands, () => run([operands]), indices);
      },
    };
  }

  async #sample(
    { outputs: { y, sum } }: Operands,
    call: () => Promise<unknown>,
    indices: readonly number[],
  ): Promise<Outputs<number[]>> {
    // Or another contestant's results would pass for this one's.
    this.#submit((encoder) => {
      for (const output of [y, sum]) if (output) encoder.clearBuffer(output.buffer);
    });
    await call();
    return { y: await this.#read(y, indices), sum: sum && (await this.#read(sum, indices)) };
  }

  #submit(record: (encoder: GPUCommandEncoder) => void): void {
    const encoder = this.device.createCommandEncoder();
    record(encoder);
    this.device.queue.submit([encoder.finish()]);
  }

  #create(bytes: number, usage: number, mappedAtCreation = false): GPUBuffer {
    const size = Math.ceil(bytes / QUAD_BYTES) * QUAD_BYTES;
    const buffer = this.device.createBuffer({ size, usage, mappedAtCreation });
    this.#buffers.push(buffer);
    return buffer;
  }

  #allocate(like: Input): GpuTensor {
    const { shape, strides, dtype } = like;
    return { buffer: this.#create(byteLengthOf(like), TENSOR_USAGE), shape, strides, dtype };
  }

  #upload(input: Input): GpuTensor {
    const bytes = new Uint8Array(store(input.dtype, input.block).buffer);
    const block = this.#create(bytes.length, Usage.copySrc, true);
    new Uint8Array(block.getMappedRange()).set(bytes);
    block.unmap();
    const period = Math.ceil(bytes.length / WORD_BYTES) * WORD_BYTES;
    const tensor = this.#allocate(input);
    const { buffer } = tensor;
    this.#submit((encoder) => {
      for (let start = 0; start < buffer.size; start += period) {
        encoder.copyBufferToBuffer(block, 0, buffer, start, Math.min(period, buffer.size - start));
      }
    });
    return tensor;
  }

  async #read({ buffer }: GpuTensor, indices: readonly number[]): Promise<number[]> {
    const { dtype } = this.problem.workload;
    const perWord = WORD_BYTES / BYTES[dtype];
    const staging = this.#create(indices.length * WORD_BYTES, Usage.mapRead | Usage.copyDst);
    this.#submit((encoder) => {
      indices.forEach((index, i) => {
        const start = Math.floor(index / perWord) * WORD_BYTES;
        encoder.copyBufferToBuffer(buffer, start, staging, i * WORD_BYTES, WORD_BYTES);
      });
    });
    await staging.mapAsync(MAP_READ);
    const words = new Uint8Array(staging.getMappedRange());
    return indices.map((index, i) => load(dtype, words, i * perWord + (index % perWord)));
  }
}
