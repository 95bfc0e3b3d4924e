import type { Normkit, ResidentResult } from "normkit";
import type { Contestant } from "./contestant.js";
import type { HostArena } from "./host-arena.js";
import { invoke } from "./invoke.js";
import { BYTES, load } from "./precision.js";
import type { Inputs, Outputs } from "./problem.js";

export interface ResidentContestant extends Contestant {
  readonly release: () => void;
}

/** normkit on a copy of a `HostArena` in its own memory, outputs included. */
export async function residentContestant(
  normkit: Normkit,
  arena: HostArena,
): Promise<ResidentContestant> {
  const { workload } = arena.problem;
  const kept: ResidentResult[] = [];
  const upload = async (tensor: HostArena["inputs"]["x"]): Promise<ResidentResult> => {
    const resident = await normkit.upload(tensor);
    kept.push(resident);
    return resident;
  };
  const uploaded: Partial<Record<string, ResidentResult>> = {};
  for (const [name, tensor] of Object.entries(arena.inputs)) uploaded[name] = await upload(tensor);
  const inputs = uploaded as Inputs<ResidentResult>;
  // They start as the inputs, which no check would take for results.
  const { x, residual } = arena.inputs;
  const outputs: Outputs<ResidentResult> = {
    y: await upload(x),
    sum: residual && (await upload(residual)),
  };

  const batch = async (calls: number): Promise<void> => {
    for (let i = 0; i < calls; i++) await invoke(normkit, workload, inputs, { outputs });
  };
  const read = ({ buffer, dtype }: ResidentResult, indices: readonly number[]) =>
    Promise.all(
      indices.map(async (index) => {
        const element = { buffer, dtype, shape: [], byteOffset: index * BYTES[workload.dtype] };
        return load(workload.dtype, (await normkit.download(element)).data, 0);
      }),
    );
  return {
    batch,
    async sample(indices) {
      await batch(1);
      const { y, sum } = outputs;
      return { y: await read(y, indices), sum: sum && (await read(sum, indices)) };
    },
    release() {
      for (const tensor of kept) tensor.destroy();
    },
  };
}
