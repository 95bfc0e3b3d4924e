import type { CpuTensor, Normkit, OptionsOf, ResidentTensor } from "normkit";
import type { Inputs, Outputs } from "./problem.js";
import type { Workload } from "./workloads.js";

type Tensor = CpuTensor | ResidentTensor;

export interface Destination {
  readonly outputs?: Outputs<ResidentTensor>;
  readonly encoder?: GPUCommandEncoder;
}

function required<T>(value: T | undefined, name: string): T {
  if (value === undefined) throw new Error(`the workload has no ${name}`);
  return value;
}

type Call = { [Method in keyof OptionsOf]: [Method, OptionsOf[Method]] }[keyof OptionsOf];
type Results = Tensor | Outputs<Tensor>;

function callOf(
  { op, axis, p, size, groups, activation }: Workload,
  { residual, weight, bias, mean, variance }: Inputs<Tensor>,
  { outputs, encoder }: Destination = {},
): Call {
  const out = outputs?.y;
  switch (op) {
    case "layer_norm":
      return ["layerNorm", { weight, bias, axis, out, encoder }];
    case "normalize": {
      const given = { mean: required(mean, "mean"), variance: required(variance, "variance") };
      return ["normalize", { ...given, weight, bias, axis, out, encoder }];
    }
    case "rms_norm":
      return ["rmsNorm", { weight, axis, out, encoder }];
    case "add_rms_norm":
      return [
        "addRmsNorm",
        {
          residual: required(residual, "residual"),
          weight,
          axis,
          out: outputs && [outputs.y, required(outputs.sum, "sum")],
          encoder,
        },
      ];
    case "lp_normalize":
      return ["lpNormalize", { p, axis, out, encoder }];
    case "lrn":
      return ["lrn", { size: required(size, "size"), axis, out, encoder }];
    case "group_norm": {
      const options = { groups: required(groups, "groups"), activation };
      return ["groupNorm", { ...options, weight, bias, out, encoder }];
    }
    case "instance_norm":
      return ["instanceNorm", { weight, bias, out, encoder }];
    case "batch_norm_training":
      return ["batchNorm", { weight, bias, out, encoder }];
  }
}

/** Calls a workload's operator, as a user would. */
export function invoke(
  normkit: Normkit,
  workload: Workload,
  inputs: Inputs<Tensor>,
  destination?: Destination,
): Promise<Results> {
  const [method, options] = callOf(workload, inputs, destination);
  return (normkit[method] as (x: Tensor, options: object) => Promise<Results>).call(
    normkit,
    inputs.x,
    options,
  );
}

export function prepare(
  normkit: Normkit,
  workload: Workload,
  inputs: Inputs<Tensor>,
): () => Results {
  const [method, options] = callOf(workload, inputs);
  return normkit.prepare(method, inputs.x, options as never) as unknown as () => Results;
}
