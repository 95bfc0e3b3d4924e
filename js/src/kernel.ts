// ONNX's normalization operators, called as those of @huggingface/kernels are.
import type { Backend } from "./core.js";
import { describe, fail, optionsOf, refuseUnknown } from "./errors.js";
import { execute, type Executor, type Results } from "./executor.js";
import { addText, holdsBits, looksLikeTensor, type Argument } from "./request.js";
import type { CpuResult, DType, GpuResult, Tensor } from "./tensor.js";

const NEWEST_OPSET = 23;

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
export type KernelInputs = Readonly<Record<string, Tensor | undefined>>;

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
  readonly outputs?: Readonly<Record<string, Tensor | KernelOutputSpec | boolean>>;
  /** Where new results go. The default is `"cpu"`, or `"gpu"` with an `encoder`. */
  readonly output?: "cpu" | "gpu" | undefined;
  readonly encoder?: GPUCommandEncoder | undefined;
}

export type KernelCpuResult = Record<string, CpuResult>;
export type KernelGpuResult = Record<string, GpuResult>;
export type KernelResult = Record<string, CpuResult | GpuResult>;

/** An output that is given comes back as it is, so it must not have this field of the other kind. */
interface OutputsWithout<Field extends string> {
  readonly outputs?: Readonly<
    Record<string, boolean | (KernelOutputSpec & Partial<Record<Field, never>>)>
  >;
}

type OnGpu = ({ readonly output: "gpu" } | { readonly encoder: GPUCommandEncoder }) &
  OutputsWithout<"data">;

type OnCpu = { readonly output?: "cpu"; readonly encoder?: undefined } & OutputsWithout<"buffer">;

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

function opTypeOf(id: unknown, options: Record<string, unknown>): string {
  const refuse = (message: string): never => fail("invalid_value", "getKernel", message);
  const { version = 1, revision, expectedOpId } = options;
  const match = typeof id === "string" ? /^(?:webgpu-kernels\/)?ai\.onnx\.(\w+)$/.exec(id) : null;
  const opType =
    match?.[1] ?? refuse(`the kernel is ${describe(id)}, but must be named like 'ai.onnx.LRN'`);
  if (revision !== undefined) {
    refuse("revision is given, but the package's version pins the kernels; leave it out");
  }
  if (version !== 1) refuse(`version is ${describe(version)}, but must be 1`);
  if (expectedOpId !== undefined && expectedOpId !== `ai.onnx.${opType}`) {
    refuse(`the kernel is 'ai.onnx.${opType}', but expectedOpId is ${describe(expectedOpId)}`);
  }
  return opType;
}

/** Makes `InvStdDev` also `invStdDev`, and `running_var` also `runningVar`. */
function addAliases(results: Results): Results {
  for (const [name, value] of Object.entries(results)) {
    const alias = name
      .replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())
      .replace(/^./, (letter) => letter.toLowerCase());
    if (alias !== name) Object.defineProperty(results, alias, { value });
  }
  return results;
}

/** Splits a `KernelOutputSpec` into arguments that the core can read. */
function spellOut(opType: string, output: Argument): Argument[] {
  const { name, value } = output;
  if (looksLikeTensor(value)) return [output];
  const fields = Object(value) as Record<string, unknown>;
  if (fields.shape === undefined || fields.shape === null) return [output];
  const { shape, dtype, ...others } = fields;
  refuseUnknown(opType, others, `shape and dtype in ${name}, unless it has data or a buffer`);
  return [
    { name, value: true },
    { name: `shape of ${name}`, value: shape },
    { name: `dtype of ${name}`, value: dtype },
  ];
}

async function runNode(
  executor: Executor,
  opType: string,
  opset: number,
  inputs: unknown,
  options: unknown,
): Promise<Results> {
  const { attrs, args, outputs, output, encoder, ...others } = optionsOf(
    opType,
    "options",
    options,
  );
  refuseUnknown(opType, others, "attrs, outputs, output and encoder");
  const [scalar] = Object.keys(optionsOf(opType, "args", args));
  if (scalar !== undefined) {
    fail("invalid_value", opType, `args has ${scalar}, but must be empty; attributes go in attrs`);
  }
  const named = (kind: string, source: string, values: unknown): Argument[] =>
    Object.entries(optionsOf(opType, source, values)).map(([name, value]) => ({
      name: `${kind} ${name}`,
      // Here a Uint16Array is float16 unless it says otherwise.
      value: holdsBits(value) && value.dtype === undefined ? { ...value, dtype: "float16" } : value,
      isOutput: kind === "output",
    }));
  const place = output ?? (encoder === undefined ? "cpu" : "gpu");
  const tensors = named("input", "inputs", inputs);
  const results = await execute(executor, {
    operation: opType,
    opset,
    arguments: [
      ...tensors,
      ...named("attribute", "attrs", attrs),
      ...named("output", "outputs", outputs).flatMap((each) => spellOut(opType, each)),
      // A buffer that nobody asked for would never be destroyed.
      { name: "all", value: place === "cpu" },
    ],
    output: place,
    encoder,
    prefersBits: Object.values(Object(inputs) as object).some(
      (value) => holdsBits(value) && "dtype" in value,
    ),
  });
  return addAliases(results);
}

/** `executorFor` is asked anew for each call. */
export async function createKernel(
  id: unknown,
  given: unknown,
  executorFor: (operation: string) => Executor | Promise<Executor>,
): Promise<Kernel> {
  const options = optionsOf("getKernel", "options", given);
  const opType = opTypeOf(id, options);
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
  const { opset = NEWEST_OPSET } = options;
  if (typeof opset !== "number" || opset !== (opset & 0x7fffffff)) {
    fail("invalid_value", "getKernel", `opset is ${describe(opset)}, but must be a whole number`);
  }

  let executor = await executorFor("getKernel");
  const words: number[] = [];
  addText(words, opType);
  executor.core.ask("getKernel", "check_node", [...words, opset]);
  executor.requireOperator?.(opType);

  const kernel = async (inputs: unknown, callOptions: unknown): Promise<Results> => {
    // Without a pause, so that calls are recorded in the order in which they are made.
    const found = executorFor(opType);
    executor = found instanceof Promise ? await found : found;
    return runNode(executor, opType, opset, inputs, callOptions);
  };
  return Object.defineProperties(kernel, {
    opId: { value: `ai.onnx.${opType}` },
    backend: { get: () => executor.backend },
    device: { get: () => executor.device },
  }) as unknown as Kernel;
}
