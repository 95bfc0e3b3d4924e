// Each workload as an ONNX graph.
import type { Input, Problem } from "../shared/problem.js";
import { aroundAxis, EPS, LRN } from "../shared/workloads.js";
import { CONTRIB, type Graph, type Node } from "./model.js";

const AFFINE = ["x", "weight", "bias"];

const SILU: readonly Node[] = [
  { type: "Sigmoid", inputs: ["normalized"], outputs: ["gate"] },
  { type: "Mul", inputs: ["normalized", "gate"], outputs: ["y"] },
];

function norm(type: string, inputs: readonly string[], integers?: Node["integers"]): Node {
  return { type, inputs, outputs: ["y"], integers, floats: { epsilon: EPS } };
}

/** Throws if ONNX can't express the workload. */
export function graphOf({ workload, inputs }: Problem, isOnGpu: boolean): Graph {
  const { op, p = 2, size = 1, groups = 1, activation } = workload;
  const { axis, outer, length } = aroundAxis(workload);
  const graph = (nodes: readonly Node[], changes?: Partial<Graph>): Graph => ({
    nodes,
    opset: 17,
    like: inputs.x,
    inputs: ["x"],
    outputs: ["y"],
    constants: { weight: inputs.weight, bias: inputs.bias },
    ...changes,
  });
  // A fused kernel, which only its WebGPU provider has.
  if (op === "group_norm" && isOnGpu) {
    if (!workload.channels_last) throw new Error("its WebGPU kernel takes only channels-last");
    const integers = { groups, activation: Number(activation === "silu"), channels_last: 1 };
    const shape = [outer, ...workload.shape.slice(2), length];
    return graph([{ ...norm("GroupNorm", AFFINE, integers), domain: CONTRIB }], {
      like: { shape, dtype: workload.dtype },
    });
  }
  if (workload.channels_last) throw new Error("its operator takes no channels-last tensor");

  switch (op) {
    case "layer_norm":
      return graph([norm("LayerNormalization", AFFINE, { axis })]);
    case "normalize":
      throw new Error("it has no operator that takes each row's statistics");
    case "rms_norm":
      return graph([norm("RMSNormalization", ["x", "weight"], { axis })], { opset: 23 });
    case "add_rms_norm": {
      const node = norm("SkipSimplifiedLayerNormalization", ["x", "residual", "weight"]);
      return graph([{ ...node, domain: CONTRIB, outputs: ["y", "", "", "sum"] }], {
        inputs: ["x", "residual"],
        outputs: ["y", "sum"],
      });
    }
    case "lp_normalize":
      return graph([
        { type: "LpNormalization", inputs: ["x"], outputs: ["y"], integers: { axis, p } },
      ]);
    case "lrn":
      return graph([
        { type: "LRN", inputs: ["x"], outputs: ["y"], integers: { size }, floats: LRN },
      ]);
    case "group_norm": {
      const node = norm("GroupNormalization", AFFINE, { num_groups: groups });
      const nodes = activation ? [{ ...node, outputs: ["normalized"] }, ...SILU] : [node];
      return graph(nodes, { opset: 21 });
    }
    case "instance_norm":
      return graph([norm("InstanceNormalization", AFFINE)]);
    case "batch_norm_training": {
      const ones: Input = { shape: [length], dtype: "float32", block: Float32Array.of(1) };
      const node = norm("BatchNormalization", [...AFFINE, "mean", "variance"], {
        training_mode: 1,
      });
      return graph([{ ...node, outputs: ["y", "running_mean", "running_variance"] }], {
        constants: { weight: inputs.weight, bias: inputs.bias, mean: ones, variance: ones },
      });
    }
  }
}
