import type { Normkit } from "normkit";
import { formatError, toleranceOf, worstError } from "../../bench/shared/accuracy.js";
import type { Contestant } from "../../bench/shared/contestant.js";
import { GpuArena } from "../../bench/shared/gpu-arena.js";
import { HostArena } from "../../bench/shared/host-arena.js";
import { randomProblem, trafficBytes, valueAt } from "../../bench/shared/problem.js";
import { expectedOf } from "../../bench/shared/reference.js";
import { residentContestant } from "../../bench/shared/resident.js";
import { race, secondsPerCall } from "../../bench/shared/timing.js";
import { product, shrink, type Workload } from "../../bench/shared/workloads.js";
import type { SpeedCase } from "../catalog.js";

type Arena = GpuArena | HostArena;

const FEWEST_ELEMENTS = 2 ** 15;
/** Enough to occupy a large GPU, and little enough for a phone's memory. */
const MOST_ELEMENTS = 2 ** 23;
const LONG_ENOUGH_SECONDS = 0.012;
const TIMED_SECONDS = 0.2;
const SAMPLING = { groups: 4, members: 32 };

async function withArena<T>(
  { device }: Normkit,
  workload: Workload,
  elements: number,
  use: (arena: Arena) => Promise<T>,
): Promise<T> {
  const problem = randomProblem(shrink(workload, product(workload.shape) / elements));
  const arena = device ? new GpuArena(device, problem) : new HostArena(problem);
  try {
    return await use(arena);
  } finally {
    if (arena instanceof GpuArena) arena.destroy();
  }
}

/** Grows the tensor until a call takes long enough. */
export async function chooseElements(normkit: Normkit, workload: Workload): Promise<number> {
  let elements = FEWEST_ELEMENTS;
  for (; elements < MOST_ELEMENTS; elements *= 4) {
    const seconds = await withArena(normkit, workload, elements, async (arena) => {
      const { batch } = arena.normkit(normkit);
      await batch(1);
      return Math.min(await secondsPerCall(batch, 1), await secondsPerCall(batch, 1));
    });
    if (seconds > LONG_ENOUGH_SECONDS) break;
  }
  return elements;
}

/** A wrong result gets no speed, and a device that is lost on the way gives a wrong one. */
async function timeChecked(
  normkit: Normkit,
  { problem }: Arena,
  { batch, sample }: Contestant,
  isCopy = false,
): Promise<number> {
  const expected = expectedOf(problem, SAMPLING).map((each) =>
    isCopy ? { ...each, y: valueAt(problem.inputs.x, each.index) } : each,
  );
  const { batch: seconds = NaN } = await race({ batch }, TIMED_SECONDS);
  const found = await sample(expected.map(({ index }) => index));
  const error = worstError(problem.workload, expected, found);
  if (!(error <= toleranceOf(normkit.backend, problem.workload))) {
    throw new Error(`The result is off by ${formatError(error)}.`);
  }
  return trafficBytes(problem) / seconds;
}

export function bytesPerSecondOn(
  normkit: Normkit,
  { workload, isCopy }: SpeedCase,
  elements: number,
): Promise<number> {
  return withArena(normkit, workload, elements, async (arena) => {
    if (isCopy) return timeChecked(normkit, arena, arena.copy(), true);
    if (arena instanceof GpuArena) return timeChecked(normkit, arena, arena.recorded(normkit));
    if (normkit.backend === "webgl") return timeChecked(normkit, arena, arena.normkit(normkit));
    const resident = await residentContestant(normkit, arena);
    return timeChecked(normkit, arena, resident).finally(resident.release);
  });
}
