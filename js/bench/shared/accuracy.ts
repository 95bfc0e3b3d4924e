// Errors and tolerances, as normkit's accuracy promise defines them.
import type { Backend } from "normkit";
import tolerances from "../../../python/normkit/bench/oracle/tolerances.json";
import { halfUlp } from "./precision.js";
import type { Outputs } from "./problem.js";
import type { Expected } from "./reference.js";
import type { Workload } from "./workloads.js";

const SMALLEST_NORMAL = 2 ** -126;

export function toleranceOf(
  backend: Backend,
  { op, activation }: Pick<Workload, "op" | "activation">,
): number {
  const { forward, factor } = tolerances;
  return forward[backend] * (op === "lrn" ? factor.lrn : 1) * (activation ? factor.activation : 1);
}

/** The largest error in units of the scale, beyond the rounding of a float16 result. Or NaN. */
export function worstError(
  { dtype }: Workload,
  expected: readonly Expected[],
  found: Outputs<readonly number[]>,
): number {
  return expected.reduce((worst, { y, scale, sum }, i) => {
    if (found.sum && found.sum[i] !== sum) {
      worst = Math.max(worst, Math.abs((found.sum[i] ?? NaN) / sum - 1));
    }
    const allowance = dtype === "float16" ? halfUlp(y) / 2 : SMALLEST_NORMAL;
    const excess = Math.abs((found.y[i] ?? NaN) - y) - allowance;
    return excess <= 0 ? worst : Math.max(worst, excess / scale);
  }, 0);
}

export function formatError(error: number): string {
  return error === 0 ? "0" : error.toExponential(1).replace("e+0", "").replace("+", "");
}
