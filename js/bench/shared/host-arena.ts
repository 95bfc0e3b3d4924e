import type { CpuResult, CpuTensor, Normkit } from "normkit";
import type { Contestant } from "./contestant.js";
import { invoke } from "./invoke.js";
import { load, type Stored } from "./precision.js";
import { mapInputs, materialize, type Inputs, type Outputs, type Problem } from "./problem.js";

type HostCall = () => Promise<Outputs<{ readonly data: ArrayBufferView }>>;

/** A problem's inputs in typed arrays. Every call returns new arrays. */
export class HostArena {
  readonly problem: Problem;
  readonly inputs: Inputs<CpuTensor<Stored>>;

  constructor(problem: Problem) {
    this.problem = problem;
    this.inputs = mapInputs(problem.inputs, (input) => {
      const { shape, strides, dtype } = input;
      return { data: materialize(input), shape, strides, dtype };
    });
  }

  contestant(call: HostCall): Contestant {
    const { dtype } = this.problem.workload;
    return {
      batch: async (calls) => {
        for (let i = 0; i < calls; i++) await call();
      },
      sample: async (indices) => {
        const { y, sum } = await call();
        const read = (data: ArrayBufferView) => indices.map((index) => load(dtype, data, index));
        return { y: read(y.data), sum: sum && read(sum.data) };
      },
    };
  }

  normkit(normkit: Normkit): Contestant {
    return this.contestant(async () => {
      const result = await invoke(normkit, this.problem.workload, this.inputs);
      return ("y" in result ? result : { y: result }) as Outputs<CpuResult>;
    });
  }

  copy(): Contestant {
    const { x, residual } = this.inputs;
    const copy = ({ data }: CpuTensor<Stored>) => ({ data: data.slice() });
    return this.contestant(() => Promise.resolve({ y: copy(x), sum: residual && copy(residual) }));
  }
}
