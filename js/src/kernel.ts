// ONNX's normalization operators, called as those of @huggingface/kernels are.
import type { Backend } from "./core.js";
import { asNormkitError, describe, fail, optionsOf, refuseUnknown } from "./errors.js";
import { deliveryOf, type Executor } from "./executor.js";
import { isBits, looksLikeTensor } from "./given.js";
import { Request } from "./request.js";
import type {
  AnyTensor,
  CpuResult,
  DType,
  GpuResult,
  HeapBuffer,
  ResidentResult,
} from "./tensor.js";

interface Node {
  readonly domain: string;
  readonly opType: string;
  readonly opset: number;
}

export interface GetKernelOptions {
  /** There is only version 1. */
  readonly version?: number;
  /** The ONNX opset whose definition to follow. The default is the newest. */
  readonly opset?: number;
  /** Refuses any other operator. */
  readonly expectedOpId?: string;
  /** These three concern downloads, of which there are none. */
  readonly token?: string;
  readonly verifyHashes?: boolean;
  readonly trustRemoteCode?: boolean;
}

/** By ONNX's names, in any case and with or without underscores. */
export type KernelInputs = Readonly<Record<string, AnyTensor | undefined>>;

/** Asks for an output, and is refused unless it agrees with what is inferred. */
export interface KernelOutputSpec {
  readonly shape: readonly number[];
  readonly dtype?: DType;
}

export interface KernelCallOptions {
  readonly attrs?: Readonly<Record<string, unknown>>;
  /** None of these operators has any. */
  readonly args?: Readonly<Record<string, unknown>>;
  /** By name: a tensor to write into, or whether the output is wanted. */
  readonly outputs?: Readonly<Record<string, AnyTensor | KernelOutputSpec | boolean>>;
  /** Where new results go. The default is `"cpu"`, or `"gpu"` if the call is recorded. */
  readonly output?: "cpu" | "gpu" | "resident" | undefined;
  readonly encoder?: GPUCommandEncoder | undefined;
  readonly pass?: GPUComputePassEncoder | undefined;
}

export type KernelCpuResult = Record<string, CpuResult>;
export type KernelGpuResult = Record<string, GpuResult>;
export type KernelResult = Record<string, CpuResult | GpuResult | ResidentResult<HeapBuffer>>;

/** An output that is given comes back as it is, so it must not have this field of the other kind. */
interface OutputsWithout<Field extends string> {
  readonly outputs?: Readonly<
    Record<string, boolean | (KernelOutputSpec & Partial<Record<Field, never>>)>
  >;
}

type OnGpu = (
  | { readonly output: "gpu" }
  | { readonly encoder: GPUCommandEncoder }
  | { readonly pass: GPUComputePassEncoder }
) &
  OutputsWithout<"data">;

type OnCpu = {
  readonly output?: "cpu";
  readonly encoder?: undefined;
  readonly pass?: undefined;
} & OutputsWithout<"buffer">;

export interface Kernel {
  (inputs: KernelInputs, options: KernelCallOptions & OnGpu): Promise<KernelGpuResult>;
  (inputs: KernelInputs, options?: KernelCallOptions & OnCpu): Promise<KernelCpuResult>;
  (inputs: KernelInputs, options?: KernelCallOptions): Promise<KernelResult>;
  /** Such as `"ai.onnx.LRN"`. */
  readonly opId: string;
  readonly backend: Backend;
  /** With `"webgpu"`, the device that the GPU tensors of its latest call belong to. */
  readonly device: GPUDevice | undefined;
}

function parseId(id: unknown, options: Record<string, unknown>): Omit<Node, "opset"> {
  const refuse = (message: string): never => fail("invalid_value", "getKernel", message);
  const { version = 1, revision, expectedOpId } = options;
  const pattern = /^(?:webgpu-kernels\/)?(ai\.onnx|com\.microsoft)\.(\w+)$/;
  const [, domain = "", opType = ""] =
    (typeof id === "string" ? pattern.exec(id) : null) ??
    refuse(`the kernel is ${describe(id)}, but must be named like 'ai.onnx.LRN'`);
  if (revision !== undefined) {
    refuse("revision is given, but the package's version pins the kernels; leave it out");
  }
  if (version !== 1) refuse(`version is ${describe(version)}, but must be 1`);
  if (expectedOpId !== undefined && expectedOpId !== `${domain}.${opType}`) {
    refuse(`the kernel is '${domain}.${opType}', but expectedOpId is ${describe(expectedOpId)}`);
  }
  return { domain, opType };
}

const aliases = new Map<string, string>();

/** Makes `InvStdDev` also `invStdDev`, and `running_var` also `runningVar`. */
function addAliases(results: Record<string, unknown>): object {
  for (const [name, value] of Object.entries(results)) {
    const alias =
      aliases.get(name) ??
      name
        .replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())
        .replace(/^./, (letter) => letter.toLowerCase());
    aliases.set(name, alias);
    results[alias] = value;
  }
  return results;
}

/** Here a Uint16Array is float16 unless it says otherwise. */
function withType(value: unknown): unknown {
  const lacksType =
    looksLikeTensor(value) && "shape" in value && value.dtype === undefined && isBits(value.data);
  return lacksType ? { ...value, dtype: "float16" } : value;
}

/** Splits a `KernelOutputSpec` into arguments that the core can read. */
function addOutput(request: Request, name: string, value: unknown): void {
  const fields = Object(value) as Record<string, unknown>;
  if (looksLikeTensor(value) || fields.shape === undefined || fields.shape === null) {
    request.add(name, withType(value), true);
    return;
  }
  const { shape, dtype, ...others } = fields;
  refuseUnknown(
    request.operation,
    others,
    `shape and dtype in ${name}, unless it has data or a buffer`,
  );
  request.add(name, true).add(`shape of ${name}`, shape).add(`dtype of ${name}`, dtype);
}

async function runNode(
  executor: Executor,
  { domain, opType, opset }: Node,
  inputs: unknown,
  options: unknown,
): Promise<object> {
  const { attrs, args, outputs, output, encoder, pass, ...others } = optionsOf(
    opType,
    "options",
    options,
  );
  refuseUnknown(opType, others, "attrs, outputs, output, encoder and pass");
  const [scalar] = Object.keys(optionsOf(opType, "args", args));
  if (scalar !== undefined) {
    fail("invalid_value", opType, `args has ${scalar}, but must be empty; attributes go in attrs`);
  }
  const entries = (source: string, values: unknown) =>
    Object.entries(optionsOf(opType, source, values));
  try {
    const request = new Request(executor.core, executor.backend, opType, opset).add(
      "domain",
      domain,
    );
    let prefersBits = false;
    for (const [name, value] of entries("inputs", inputs)) {
      request.add(`input ${name}`, withType(value));
      const tensor = request.tensors.at(-1);
      prefersBits ||= tensor?.value === value && tensor?.Class === (Uint16Array as unknown);
    }
    for (const [name, value] of entries("attrs", attrs)) request.add(`attribute ${name}`, value);
    for (const [name, value] of entries("outputs", outputs))
      addOutput(request, `output ${name}`, value);
    const delivery = deliveryOf(
      executor.backend,
      opType,
      { output, encoder, pass },
      false,
      prefersBits,
    );
    // A buffer that nobody asked for would never be destroyed.
    request.add("all", delivery.output === "cpu").finish();
    return addAliases((await executor.run(request, delivery)) as Record<string, unknown>);
  } catch (error) {
    throw asNormkitError(error, opType);
  }
}

/** `executorFor` is asked anew for each call. */
export async function createKernel(
  id: unknown,
  given: unknown,
  executorFor: (operation: string) => Executor | Promise<Executor>,
): Promise<Kernel> {
  const options = optionsOf("getKernel", "options", given);
  const { domain, opType } = parseId(id, options);
  const known = [
    "version",
    "revision",
    "opset",
    "expectedOpId",
    "token",
    "verifyHashes",
    "trustRemoteCode",
  ];
  const others = Object.fromEntries(
    Object.entries(options).filter(([name]) => !known.includes(name)),
  );
  refuseUnknown(
    "getKernel",
    others,
    "version, opset and expectedOpId; init takes a backend or device, and has its own getKernel",
  );
  const { opset } = options;
  if (opset !== undefined && (typeof opset !== "number" || opset !== (opset & 0x7fffffff))) {
    fail("invalid_value", "getKernel", `opset is ${describe(opset)}, but must be a whole number`);
  }

  let executor = await executorFor("getKernel");
  const checked = executor.core.ask("getKernel", "check_node", [domain, opType, opset ?? -1]);
  const node = { domain, opType, opset: checked.number() };
  executor.requireOperator?.(opType);

  const kernel = async (inputs: unknown, callOptions: unknown): Promise<object> => {
    // Without a pause, so that calls are recorded in the order in which they are made.
    const found = executorFor(opType);
    executor = found instanceof Promise ? await found : found;
    return runNode(executor, node, inputs, callOptions);
  };
  return Object.defineProperties(kernel, {
    opId: { value: `${domain}.${opType}` },
    backend: { get: () => executor.backend },
    device: { get: () => executor.device },
  }) as unknown as Kernel;
}
