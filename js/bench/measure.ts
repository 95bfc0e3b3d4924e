// Checks and times one workload.
import type { Normkit } from "normkit";
import { openPeer, type Peer, type Runtime } from "./peer/runtime.js";
import { toleranceOf, worstError } from "./shared/accuracy.js";
import { GpuArena } from "./shared/gpu-arena.js";
import { HostArena } from "./shared/host-arena.js";
import { messageOf } from "./shared/message.js";
import { randomProblem, trafficBytes } from "./shared/problem.js";
import { expectedOf } from "./shared/reference.js";
import { race } from "./shared/timing.js";
import type { Workload } from "./shared/workloads.js";

export interface Task {
  readonly workload: Workload;
  readonly seconds: number;
  /** Why the peer is not to be tried. */
  readonly peerAbsence?: string;
}

export interface Row {
  readonly workload: Workload;
  readonly bytes?: number;
  readonly seconds: Partial<Record<"normkit" | "peer" | "recorded" | "copy", number>>;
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
  try {
    const own = arena.normkit(normkit);
    const error = worstError(workload, expected, await own.sample(indices));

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
      ...(arena instanceof GpuArena
        ? { recorded: arena.recorded(normkit), copy: arena.copy() }
        : { copy: arena.copy().batch }),
    };
    const seconds = await race(batches, task.seconds);
    const tolerance = toleranceOf(normkit.backend, workload);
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
    if (arena instanceof GpuArena) arena.destroy();
  }
}
