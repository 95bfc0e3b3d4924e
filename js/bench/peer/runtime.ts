// onnxruntime-web as a contestant.
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import type * as Ort from "onnxruntime-web";
import { acceptSharedMemory, installDawn } from "../dawn.js";
import type { Contestant } from "../shared/contestant.js";
import { GpuArena } from "../shared/gpu-arena.js";
import type { HostArena } from "../shared/host-arena.js";
import type { Outputs } from "../shared/problem.js";
import { graphOf } from "./graphs.js";
import { encodeModel, type Graph } from "./model.js";

export type Runtime = typeof Ort;

export interface Peer extends Contestant {
  readonly release: () => Promise<void>;
}

/** Errors come back as exceptions, and needn't be logged as well. */
const FATAL_ONLY = 4;

const HOST_OPTIONS: Ort.InferenceSession.SessionOptions = {
  logSeverityLevel: FATAL_ONLY,
  executionProviders: ["wasm"],
};

const GPU_OPTIONS: Ort.InferenceSession.SessionOptions = {
  logSeverityLevel: FATAL_ONLY,
  // With the other layout it would transpose around InstanceNormalization.
  executionProviders: [{ name: "webgpu", preferredLayout: "NCHW" }],
  preferredOutputLocation: "gpu-buffer",
  extra: { session: { disable_cpu_ep_fallback: "1" } },
};

async function importWebGpuBuild(): Promise<Runtime> {
  const runtime = await import("onnxruntime-web/webgpu");
  // This build is meant for browsers, and would fetch its module.
  const module = "onnxruntime-web/ort-wasm-simd-threaded.asyncify.wasm";
  runtime.env.wasm.wasmBinary = await readFile(createRequire(import.meta.url).resolve(module));
  return runtime;
}

/** The WebGPU build has the CPU kernels too, but Asyncify slows them. */
export async function loadRuntime(backend: "wasm" | "webgpu"): Promise<Runtime> {
  const runtime = await (backend === "wasm" ? import("onnxruntime-web") : importWebGpuBuild());
  runtime.env.wasm.numThreads = 1;
  runtime.env.logLevel = "fatal";
  return runtime;
}

/** The peer's own device, since it can't bind GPU buffers on one that it is given. */
export async function openDevice(runtime: Runtime): Promise<GPUDevice> {
  await installDawn();
  const model = encodeModel({
    nodes: [{ type: "Relu", inputs: ["x"], outputs: ["y"] }],
    opset: 17,
    like: { shape: [4], dtype: "float32" },
    inputs: ["x"],
    outputs: ["y"],
    constants: {},
  });
  // Never released: the device would go with the last session.
  await runtime.InferenceSession.create(model, GPU_OPTIONS);
  const device = await runtime.env.webgpu.device;
  acceptSharedMemory(device.queue);
  return device;
}

function wrapEach<T>(
  tensors: Record<string, T | undefined>,
  wrap: (tensor: T) => Ort.Tensor,
): Record<string, Ort.Tensor> {
  return Object.fromEntries(
    Object.entries(tensors).flatMap(([name, tensor]) => (tensor ? [[name, wrap(tensor)]] : [])),
  );
}

function onGpu(
  { Tensor }: Runtime,
  session: Ort.InferenceSession,
  arena: GpuArena,
  graph: Graph,
): Contestant {
  const { dtype: dataType, shape: dims } = graph.like;
  const wrap = ({ buffer }: { buffer: GPUBuffer }) =>
    Tensor.fromGpuBuffer(buffer, { dataType, dims });
  return arena.contestant(({ inputs: { x, residual }, outputs: { y, sum } }) => {
    const feeds = wrapEach({ x, residual }, wrap);
    const fetches = wrapEach({ y, sum }, wrap);
    return () => session.run(feeds, fetches);
  });
}

function onHost({ Tensor }: Runtime, session: Ort.InferenceSession, arena: HostArena): Contestant {
  const { dtype, shape } = arena.problem.workload;
  const { x, residual } = arena.inputs;
  const feeds = wrapEach({ x, residual }, ({ data }) => new Tensor(dtype, data, shape));
  return arena.contestant(
    () => session.run(feeds) as Promise<unknown> as Promise<Outputs<{ data: ArrayBufferView }>>,
  );
}

/** Rejects with the reason if the peer can't run the arena's problem there. */
export async function openPeer(runtime: Runtime, arena: HostArena | GpuArena): Promise<Peer> {
  const isOnGpu = arena instanceof GpuArena;
  const graph = graphOf(arena.problem, isOnGpu);
  const options = isOnGpu ? GPU_OPTIONS : HOST_OPTIONS;
  const session = await runtime.InferenceSession.create(encodeModel(graph), options).catch(
    (error: unknown) => {
      const needsCpu = String(error).includes("fallback to CPU EP has been explicitly disabled");
      throw needsCpu ? new Error("it has no WebGPU kernel for this") : error;
    },
  );
  const contestant = isOnGpu
    ? onGpu(runtime, session, arena, graph)
    : onHost(runtime, session, arena);
  return { ...contestant, release: () => session.release() };
}
