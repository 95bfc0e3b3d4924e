// One step of a plan, as core/backend.cpp writes it, and its pipeline.
import type { Core } from "../core.js";
import type { Reader } from "../reply.js";

const COMPUTE_STAGE = 4;

/** The numbers of the executor's own buffers. The call's are counted from 0. */
export const OwnBuffer = {
  scratch: -1,
  upload: -2,
  spareInput: -3,
  spareOutput: -4,
  temporaries: -5,
};

export interface Dispatch {
  readonly program: number;
  readonly workgroups: readonly [number, number];
  readonly uniforms: { readonly offset: number; readonly size: number };
  /** From binding 1. */
  readonly bindings: readonly {
    readonly buffer: number;
    readonly offset: number;
    readonly size: number;
    readonly isWritable: boolean;
  }[];
}

export function readDispatch(words: Reader): Dispatch {
  return {
    program: words.number(),
    workgroups: [words.number(), words.number()],
    uniforms: { offset: words.number(), size: words.number() },
    bindings: words.many(() => ({
      buffer: words.number(),
      offset: words.number(),
      size: words.number(),
      isWritable: words.number() !== 0,
    })),
  };
}

export interface Pipeline {
  readonly layout: GPUBindGroupLayout;
  readonly pipeline: GPUComputePipeline;
}

export function compile(device: GPUDevice, core: Core, { program, bindings }: Dispatch): Pipeline {
  const types: GPUBufferBindingType[] = bindings.map(({ isWritable }) =>
    isWritable ? "storage" : "read-only-storage",
  );
  const layout = device.createBindGroupLayout({
    entries: ["uniform" as const, ...types].map((type, binding) => ({
      binding,
      visibility: COMPUTE_STAGE,
      buffer: { type },
    })),
  });
  const pipeline = device.createComputePipeline({
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: {
      module: device.createShaderModule({ code: core.source(program) }),
      entryPoint: "main",
    },
  });
  return { layout, pipeline };
}
