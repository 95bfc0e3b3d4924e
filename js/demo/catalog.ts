// What the page shows and the worker runs.
import type { Backend } from "normkit";
import { forwardWorkloads, type Workload } from "../bench/shared/workloads.js";

export const BACKENDS: readonly Backend[] = ["webgpu", "webgl", "wasm"];

export const BACKEND_TITLES: Record<Backend, string> = {
  webgpu: "WebGPU",
  webgl: "WebGL2",
  wasm: "WebAssembly",
};

export interface HardCase {
  readonly title: string;
  readonly workload: Workload;
  /** Makes an element of x from a normally distributed number. */
  readonly element: (normal: number) => number;
}

const ROWS = { dtype: "float32", shape: [8, 1024] } as const;
const LAYER_NORM: Workload = { ...ROWS, name: "LayerNorm", op: "layer_norm" };
const L2: Workload = { ...ROWS, name: "L2 normalization", op: "lp_normalize" };
const LRN: Workload = { ...ROWS, name: "LRN", op: "lrn", size: 5 };

export const HARD_CASES: readonly HardCase[] = [
  { title: "Ordinary values", workload: LAYER_NORM, element: (normal) => normal },
  { title: "Mean 1e4, spread 1", workload: LAYER_NORM, element: (normal) => 1e4 + normal },
  { title: "Mean 1e7, spread 1", workload: LAYER_NORM, element: (normal) => 1e7 + normal },
  { title: "Huge values, near 1e37", workload: LAYER_NORM, element: (normal) => 1e37 * normal },
  { title: "Constant rows", workload: LAYER_NORM, element: () => 1234.567 },
  {
    title: "A row of 262,144 values",
    workload: { ...L2, shape: [1, 2 ** 18] },
    element: (normal) => 3 + normal,
  },
  { title: "Tiny values, near 1e-30", workload: L2, element: (normal) => 1e-30 * normal },
  { title: "Rows of zeros", workload: L2, element: () => 0 },
  { title: "Huge values, near 1e25", workload: LRN, element: (normal) => 1e25 * normal },
];

const SPEED_TITLES: Partial<Record<string, string>> = {
  "ln-bert-f32": "LayerNorm, rows of 768",
  "rms-4096": "RMSNorm, rows of 4096",
  "l2-embed-384": "L2, rows of 384",
  "l2-channels": "L2 across channels",
  "lrn-alexnet": "LRN, as in AlexNet",
  "normalize-4096": "From given statistics",
  "gn-unet-silu": "GroupNorm and SiLU",
};

export interface SpeedCase {
  readonly title: string;
  readonly workload: Workload;
  /** The workload's x is only copied. */
  readonly isCopy?: boolean;
}

const OPERATOR_CASES: readonly SpeedCase[] = forwardWorkloads("gpu").flatMap((workload) => {
  const title = SPEED_TITLES[workload.name];
  return title === undefined ? [] : [{ title, workload: { ...workload, dtype: "float32" } }];
});

export const SPEED_CASES: readonly SpeedCase[] = [
  ...OPERATOR_CASES,
  ...OPERATOR_CASES.slice(0, 1).map((first) => ({ ...first, title: "Plain copy", isCopy: true })),
];

/** WebGL has no copy to compare with: its time goes into moving data to and from the GPU. */
export function speedCasesOf(backend: Backend): readonly SpeedCase[] {
  return backend === "webgl" ? OPERATOR_CASES : SPEED_CASES;
}
