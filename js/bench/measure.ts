// Checks and times one workload.
import type { Normkit } from "normkit";
import { openPeer, type Peer, type Runtime } from "./peer/runtime.js";
import { plainLoop } from "./plain-loop.js";
import { toleranceOf, worstError } from "./shared/accuracy.js";
import { GpuArena } from "./shared/gpu-arena.js";
import { HostArena } from "./shared/host-arena.js";
import { messageOf } from "./shared/message.js";
import { randomProblem, trafficBytes } from "./shared/problem.js";
import { expectedOf } from "./shared/reference.js";
import { residentContestant, type ResidentContestant } from "./shared/resident.js";
import { race } from "./shared/timing.js";
import type { Workload } from "./shared/workloads.js";

export interface Task {
  readonly workload: Workload;
  readonly seconds: number;
  readonly fastest: boolean;
  /** Why the peer is not to be tried. */
  readonly peerAbsence?: string;
}

export interface Row {
  readonly workload: Workload;
  readonly bytes?: number;
  readonly seconds: Partial<
    Record<"normkit" | "peer" | "recorded" | "prepared" | "resident" | "loop" | "copy", number>
  >;
  readonly errors: Partial<Record<"normkit" | "peer", number>>;
  readonly peerAbsence?: string;
  /** What went wrong with normkit. */
  readonly failure?: string;
}

const SAMPLING = { groups: 8, members: 64 };
/** From here a call is too slow to repeat, and its check serves as its timing. */
const VERY_SLOW_SECONDS = 3;

export async function measure(normkit: Normkit, runtime: Runtime, task: Task): Promise<Row> {
  const { workload } = task;
  const problem = randomProblem(workload);
  const expected = expectedOf(problem, SAMPLING);
  const indices = expected.map(({ index }) => index);
  const arena = normkit.device ? new GpuArena(normkit.device, problem) : new HostArena(problem);
  let peer: Peer | undefined;
  let resident: ResidentContestant | undefined;
  try {
    const own = arena.normkit(normkit);
    const recorded = arena instanceof GpuArena ? arena.recorded(normkit) : undefined;
    const prepared = arena instanceof HostArena ? arena.prepared(normkit) : undefined;
    if (arena instanceof HostArena) resident = await residentContestant(normkit, arena);
    let error = 0;
    for (const each of [own, recorded, prepared, resident]) {
      if (each) error = Math.max(error, worstError(workload, expected, await each.sample(indices)));
    }
    const tolerance = toleranceOf(normkit.backend, workload);
    const loop = arena instanceof HostArena ? plainLoop(arena) : undefined;
    if (loop && !(worstError(workload, expected, await loop.sample(indices)) <= tolerance)) {
      throw new Error("the plain loop's result is wrong");
    }

    let { peerAbsence } = task;
    let peerError: number | undefined;
    let firstPeerSeconds = 0;
    try {
      if (peerAbsence !== undefined) throw new Error(peerAbsence);
      peer = await openPeer(runtime, arena);
      const start = performance.now();
      const found = await peer.sample(indices);
      firstPeerSeconds = (performance.now() - start) / 1000;
      if (found.y.every((value) => value === 0)) throw new Error("its result is all zeros");
      peerError = worstError(workload, expected, found);
    } catch (cause) {
      peerAbsence = messageOf(cause);
    }

    const isPeerSlow = peerAbsence === undefined && firstPeerSeconds > VERY_SLOW_SECONDS;
    const batches = {
      normkit: own.batch,
      peer: peerAbsence === undefined && !isPeerSlow ? peer?.batch : undefined,
      recorded: recorded?.batch,
      prepared: prepared?.batch,
      resident: resident?.batch,
      loop: loop?.batch,
      copy: arena.copy().batch,
    };
    const seconds = await race(batches, task.seconds, task.fastest);
    return {
      workload,
      bytes: trafficBytes(problem),
      seconds: isPeerSlow ? { ...seconds, peer: firstPeerSeconds } : seconds,
      errors: { normkit: error, peer: peerError },
      peerAbsence,
      failure: error <= tolerance ? undefined : `its error is over ${tolerance.toExponential()}`,
    };
  } finally {
    await peer?.release();
    resident?.release();
    if (arena instanceof GpuArena) arena.destroy();
  }
}
