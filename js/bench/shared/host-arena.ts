import type { CpuTensor, Normkit } from "normkit";
import type { Contestant } from "./contestant.js";
import { invoke, prepare } from "./invoke.js";
import { load, type Stored } from "./precision.js";
import { mapInputs, materialize, type Inputs, type Outputs, type Problem } from "./problem.js";

type HostOutputs = Outputs<{ readonly data: ArrayBufferView }>;

function named(result: object): HostOutputs {
  return ("y" in result ? result : { y: result }) as HostOutputs;
}

/** A problem's inputs in typed arrays. normkit's calls return new ones. */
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

  contestant(call: () => Promise<HostOutputs>): Contestant {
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

  /** For a call that has finished when it returns. */
  synchronous(call: () => HostOutputs): Contestant {
    return {
      ...this.contestant(() => Promise.resolve(call())),
      batch(calls) {
        for (let i = 0; i < calls; i++) call();
        return Promise.resolve();
      },
    };
  }

  normkit(normkit: Normkit): Contestant {
    const call = () => invoke(normkit, this.problem.workload, this.inputs);
    return {
      ...this.contestant(async () => named(await call())),
      async batch(calls) {
        for (let i = 0; i < calls; i++) await call();
      },
    };
  }

  prepared(normkit: Normkit): Contestant {
    const call = prepare(normkit, this.problem.workload, this.inputs);
    return this.synchronous(() => named(call()));
  }

  /** `TypedArray.set` of the inputs that are as large as x, into arrays that it keeps. */
  copy(): Contestant {
    const { x, residual } = this.inputs;
    const like = ({ data }: CpuTensor<Stored>) => ({ data: data.slice().fill(0) });
    const outputs = { y: like(x), sum: residual && like(residual) };
    return this.synchronous(() => {
      outputs.y.data.set(x.data);
      if (residual) outputs.sum?.data.set(residual.data);
      return outputs;
    });
  }
}
