import type { GpuTensor, Normkit, Tensor } from "normkit";
import type { Inputs, Outputs } from "./problem.js";
import type { Workload } from "./workloads.js";

export interface Destination {
  readonly outputs?: Outputs<GpuTensor>;
  readonly encoder?: GPUCommandEncoder;
}

function required<T>(value: T | undefined, name: string): T {
  if (value === undefined) throw new Error(`the workload has no ${name}`);
  return value;
}

/** Calls a workload's operator, as a user would. */
export function invoke(
  normkit: Normkit,
  { op, axis, p, size, groups, activation }: Workload,
  { x, residual, weight, bias, mean, variance }: Inputs<Tensor>,
  { outputs, encoder }: Destination = {},
): Promise<Tensor | Outputs<Tensor>> {
  const out = outputs?.y;
  switch (op) {
    case "layer_norm":
      return normkit.layerNorm(x, { weight, bias, axis, out, encoder });
    case "normalize": {
      const given = { mean: required(mean, "mean"), variance: required(variance, "variance") };
      return normkit.normalize(x, { ...given, weight, bias, axis, out, encoder });
    }
    case "rms_norm":
      return normkit.rmsNorm(x, { weight, axis, out, encoder });
    case "add_rms_norm":
      return normkit.addRmsNorm(x, {
        residual: required(residual, "residual"),
        weight,
        axis,
        out: outputs && [outputs.y, required(outputs.sum, "sum")],
        encoder,
      });
    case "lp_normalize":
      return normkit.lpNormalize(x, { p, axis, out, encoder });
    case "lrn":
      return normkit.lrn(x, { size: required(size, "size"), axis, out, encoder });
    case "group_norm": {
      const options = { groups: required(groups, "groups"), activation };
      return normkit.groupNorm(x, { ...options, weight, bias, out, encoder });
    }
    case "instance_norm":
      return normkit.instanceNorm(x, { weight, bias, out, encoder });
    case "batch_norm_training":
      return normkit.batchNorm(x, { weight, bias, out, encoder });
  }
}
