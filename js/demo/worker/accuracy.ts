import type { Normkit } from "normkit";
import { toleranceOf, worstError } from "../../bench/shared/accuracy.js";
import { HostArena } from "../../bench/shared/host-arena.js";
import { randomNormal } from "../../bench/shared/problem.js";
import { expectedOf } from "../../bench/shared/reference.js";
import { product } from "../../bench/shared/workloads.js";
import { HARD_CASES, type HardCase } from "../catalog.js";
import { attempt, report, type Step } from "./reporting.js";
import { textbook } from "./textbook.js";

/** Every element, but for the one long row. */
const SAMPLING = { groups: Infinity, members: 1024 };

async function check({ title, workload, element }: HardCase, backends: readonly Normkit[]) {
  const { shape, dtype } = workload;
  const normal = randomNormal(1);
  const block = Float32Array.from({ length: product(shape) }, () => element(normal()));
  const arena = new HostArena({ workload, inputs: { x: { shape, dtype, block } } });
  const expected = expectedOf(arena.problem, SAMPLING);
  const indices = expected.map(({ index }) => index);

  const plain = arena.contestant(() => Promise.resolve({ y: { data: textbook(workload, block) } }));
  const entries = [
    ...backends.map((normkit) => [normkit.backend, arena.normkit(normkit)] as const),
    ["textbook", plain] as const,
  ];
  for (const [method, { sample }] of entries) {
    const error = await attempt(async () => worstError(workload, expected, await sample(indices)));
    // The textbook gets the more lenient of normkit's two tolerances.
    const tolerance = toleranceOf(method === "textbook" ? "webgpu" : method, workload);
    report({ kind: "accuracy", title, method, error, tolerance });
  }
}

export function accuracySteps(backends: readonly Normkit[]): Step[] {
  return HARD_CASES.map((hardCase) => ({
    doing: `Accuracy: ${hardCase.title}`,
    weight: 1,
    run: () => check(hardCase, backends),
  }));
}
