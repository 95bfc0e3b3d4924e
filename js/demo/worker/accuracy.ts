import type { Normkit } from "normkit";
import { worstError } from "../../bench/shared/accuracy.js";
import { HostArena } from "../../bench/shared/host-arena.js";
import { randomNormal } from "../../bench/shared/problem.js";
import { expectedOf } from "../../bench/shared/reference.js";
import { product } from "../../bench/shared/workloads.js";
import type { HardCase } from "../catalog.js";
import { textbook } from "./textbook.js";

/** Every element, but for the one long row. */
const SAMPLING = { groups: Infinity, members: 1024 };

/** The largest error of a back end, or without one that of the textbook's formula. */
export async function errorOn(
  { workload, element }: HardCase,
  normkit: Normkit | undefined,
): Promise<number> {
  const { shape, dtype } = workload;
  const normal = randomNormal(1);
  const block = Float32Array.from({ length: product(shape) }, () => element(normal()));
  const arena = new HostArena({ workload, inputs: { x: { shape, dtype, block } } });
  const expected = expectedOf(arena.problem, SAMPLING);
  const { sample } = normkit
    ? arena.normkit(normkit)
    : arena.contestant(() => Promise.resolve({ y: { data: textbook(workload, block) } }));
  return worstError(workload, expected, await sample(expected.map(({ index }) => index)));
}
