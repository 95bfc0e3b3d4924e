import type { Normkit } from "normkit";
import { formatError, toleranceOf, worstError } from "../../bench/shared/accuracy.js";
import { GpuArena } from "../../bench/shared/gpu-arena.js";
import { HostArena } from "../../bench/shared/host-arena.js";
import { BYTES } from "../../bench/shared/precision.js";
import { randomProblem, trafficBytes } from "../../bench/shared/problem.js";
import { expectedOf } from "../../bench/shared/reference.js";
import { race, secondsPerCall, type Batch } from "../../bench/shared/timing.js";
import { product, shrink, type Workload } from "../../bench/shared/workloads.js";
import { BACKEND_TITLES, COPY_TITLE, hasCopy, SPEED_CASES } from "../catalog.js";
import { attempt, report, type Step } from "./reporting.js";

type Arena = GpuArena | HostArena;

const FEWEST_ELEMENTS = 2 ** 15;
/** Enough to occupy a large GPU, and little enough for a phone's memory. */
const MOST_ELEMENTS = 2 ** 23;
const LONG_ENOUGH_SECONDS = 0.012;
const TIMED_SECONDS = 0.2;
const SAMPLING = { groups: 4, members: 32 };
const STEP_WEIGHT = 3;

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
async function chooseElements(normkit: Normkit, workload: Workload): Promise<number> {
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

async function bytesPerSecondOf(arena: Arena, batch: Batch): Promise<number> {
  const { batch: seconds = NaN } = await race({ batch }, TIMED_SECONDS);
  return trafficBytes(arena.problem) / seconds;
}

/** A wrong result gets no speed. */
async function timeOperator(normkit: Normkit, arena: Arena): Promise<number> {
  const { workload } = arena.problem;
  const expected = expectedOf(arena.problem, SAMPLING);
  const { batch, sample } = arena.normkit(normkit);
  const error = worstError(workload, expected, await sample(expected.map(({ index }) => index)));
  if (!(error <= toleranceOf(normkit.backend, workload))) {
    throw new Error(`The result is off by ${formatError(error)}.`);
  }
  return bytesPerSecondOf(arena, arena instanceof GpuArena ? arena.recorded(normkit) : batch);
}

function timeCopy(arena: Arena): Promise<number> {
  return bytesPerSecondOf(arena, arena instanceof GpuArena ? arena.copy() : arena.copy().batch);
}

export function speedSteps(normkit: Normkit): Step[] {
  const { backend } = normkit;
  const [first] = SPEED_CASES;
  if (first === undefined) return [];
  let elements = FEWEST_ELEMENTS;

  const step = (doing: string, run: Step["run"]): Step => ({
    doing: `${BACKEND_TITLES[backend]}: ${doing}`,
    weight: STEP_WEIGHT,
    run,
  });
  const timing = (title: string, workload: Workload, time: (arena: Arena) => Promise<number>) =>
    step(title, async () => {
      const bytesPerSecond = await attempt(() => withArena(normkit, workload, elements, time));
      report({ kind: "speed", backend, title, bytesPerSecond });
    });

  return [
    step("choosing a size", async () => {
      // After a failure the least size stands, and the rows show any error that remains.
      const chosen = await attempt(() => chooseElements(normkit, first.workload));
      if ("value" in chosen) elements = chosen.value;
      report({ kind: "size", backend, bytes: elements * BYTES.float32 });
    }),
    ...SPEED_CASES.map(({ title, workload }) =>
      timing(title, workload, (arena) => timeOperator(normkit, arena)),
    ),
    ...(hasCopy(backend) ? [timing(COPY_TITLE, first.workload, timeCopy)] : []),
  ];
}
