import { parseArgs } from "node:util";
import type { BenchBackend } from "./child.js";
import { forwardWorkloads, shrink, type Workload } from "./shared/workloads.js";

export const USAGE = `Times normkit beside onnxruntime-web, a plain loop and a copy.

usage: node js/bench/run.js [options] [workload names or globs]

  --backend NAME  wasm (the default) or webgpu
  --seconds S     timed seconds for each contestant of each workload (0.5)
  --fastest       give the best of many short rounds, for a busy machine
  --timeout S     give a workload up after this long (120)
  --shrink N      divide the first axes by N, for a software adapter (1)
  --json FILE     also write the results there`;

/** A semantic search: its query, and its index. */
const SEARCH: readonly Workload[] = [
  { name: "l2-query", op: "lp_normalize", shape: [1, 384], dtype: "float32" },
  { name: "l2-index", op: "lp_normalize", shape: [20_000, 384], dtype: "float32" },
  { name: "l2-index-f16", op: "lp_normalize", shape: [20_000, 384], dtype: "float16" },
];

export interface Plan {
  readonly backend: BenchBackend;
  readonly workloads: readonly Workload[];
  readonly seconds: number;
  readonly fastest: boolean;
  readonly timeout: number;
  readonly json: string | undefined;
}

function positive(option: string, text: string): number {
  const value = Number(text);
  if (value > 0 && Number.isFinite(value)) return value;
  throw new Error(`--${option} is '${text}', but must be a positive number`);
}

function matching(all: readonly Workload[], glob: string): Workload[] {
  const literal = glob.replace(/[^\w*?]/g, "\\$&");
  const pattern = new RegExp(`^${literal.replaceAll("*", ".*").replaceAll("?", ".")}$`);
  const found = all.filter(({ name }) => pattern.test(name));
  if (found.length > 0) return found;
  const names = all.map(({ name }) => name).join(", ");
  throw new Error(`no workload matches '${glob}'; there are ${names}`);
}

/** Gives nothing if only help is wanted. */
export function parsePlan(args: string[]): Plan | undefined {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      backend: { type: "string", default: "wasm" },
      seconds: { type: "string", default: "0.5" },
      fastest: { type: "boolean", default: false },
      timeout: { type: "string", default: "120" },
      shrink: { type: "string", default: "1" },
      json: { type: "string" },
      help: { type: "boolean", short: "h" },
    },
  });
  const { backend, json, help } = values;
  if (help) return undefined;
  if (backend !== "wasm" && backend !== "webgpu") {
    throw new Error(`--backend is '${backend}', but must be wasm or webgpu`);
  }
  const all =
    backend === "wasm" ? [...forwardWorkloads("cpu"), ...SEARCH] : forwardWorkloads("gpu");
  const globs = positionals.length > 0 ? positionals : ["*"];
  const chosen = new Set(globs.flatMap((glob) => matching(all, glob)));
  const factor = positive("shrink", values.shrink);
  return {
    backend,
    workloads: [...chosen].map((workload) => shrink(workload, factor)),
    seconds: positive("seconds", values.seconds),
    fastest: values.fastest,
    timeout: positive("timeout", values.timeout),
    json,
  };
}
