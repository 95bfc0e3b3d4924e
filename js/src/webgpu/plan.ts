// What a plan keeps on the device: its uniforms, and its bind groups for the buffers that it has met.
import { at, type Reply } from "../reply.js";
import { createBuffer, Kept, Usage, type SharedBuffers } from "./buffers.js";
import { OwnBuffer, type Dispatch, type Pipeline } from "./dispatch.js";

/** One level for each buffer, held weakly, so that groups go when any of their buffers does. */
interface Branch {
  next?: WeakMap<GPUBuffer, Branch>;
  groups?: readonly GPUBindGroup[];
}

export class Plan {
  readonly reply: Reply<Dispatch>;
  readonly #device: GPUDevice;
  readonly #operation: string;
  readonly #pipelineOf: (dispatch: Dispatch) => Pipeline;
  /** The numbers of the buffers that its dispatches bind. */
  readonly #bound: readonly number[];
  readonly #known: Branch = {};
  // These are made by the first call, within its error scopes.
  #pipelines: readonly Pipeline[] | undefined;
  #uniforms: Kept | undefined;
  #upload: Kept | undefined;

  constructor(
    device: GPUDevice,
    operation: string,
    reply: Reply<Dispatch>,
    pipelineOf: (dispatch: Dispatch) => Pipeline,
  ) {
    this.reply = reply;
    this.#device = device;
    this.#operation = operation;
    this.#pipelineOf = pipelineOf;
    const numbers = reply.steps.flatMap(({ bindings }) => bindings.map(({ buffer }) => buffer));
    this.#bound = [...new Set(numbers)];
  }

  compile(): readonly Pipeline[] {
    return (this.#pipelines ??= this.reply.steps.map(this.#pipelineOf));
  }

  /** One for each dispatch. They are kept if the call's buffers are `lasting` ones. */
  bind(
    buffers: readonly GPUBuffer[],
    shared: SharedBuffers,
    isRecorded: boolean,
    lasting: boolean,
  ): readonly GPUBindGroup[] {
    const { reply } = this;
    this.#uniforms ??= this.#keep(Usage.uniform, reply.uniforms);
    const uniforms = this.#uniforms.use(isRecorded);
    const bound = this.#bound.map((number) => {
      if (number >= 0) return at(buffers, number);
      if (number === OwnBuffer.upload) {
        return (this.#upload ??= this.#keep(Usage.storage, reply.upload)).use(isRecorded);
      }
      const bytes = number === OwnBuffer.scratch ? reply.scratchBytes : undefined;
      return shared.get(this.#operation, number, isRecorded, bytes);
    });
    if (!lasting) return this.#createGroups(uniforms, bound);
    let branch = this.#known;
    for (const buffer of bound) {
      const branches = (branch.next ??= new WeakMap());
      let next = branches.get(buffer);
      if (next === undefined) branches.set(buffer, (next = {}));
      branch = next;
    }
    return (branch.groups ??= this.#createGroups(uniforms, bound));
  }

  /** Nothing here throws, which would leave a caller's encoder locked. */
  dispatch(pass: GPUComputePassEncoder, groups: readonly GPUBindGroup[]): void {
    const pipelines = this.compile();
    this.reply.steps.forEach(({ workgroups }, i) => {
      pass.setPipeline(at(pipelines, i).pipeline);
      pass.setBindGroup(0, at(groups, i));
      pass.dispatchWorkgroups(workgroups[0], workgroups[1]);
    });
  }

  letGo(): void {
    this.#uniforms?.letGo();
    this.#upload?.letGo();
  }

  #keep(usage: number, contents: Uint8Array): Kept {
    return new Kept(createBuffer(this.#device, this.#operation, usage, contents));
  }

  #createGroups(uniforms: GPUBuffer, bound: readonly GPUBuffer[]): GPUBindGroup[] {
    const pipelines = this.compile();
    return this.reply.steps.map((dispatch, i) => {
      const resources = [
        { buffer: uniforms, offset: dispatch.uniforms.offset, size: dispatch.uniforms.size },
        ...dispatch.bindings.map(({ buffer, offset, size }) => ({
          buffer: at(bound, this.#bound.indexOf(buffer)),
          offset,
          size,
        })),
      ];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      return this.#device.createBindGroup({ layout: at(pipelines, i).layout, entries });
    });
  }
}
