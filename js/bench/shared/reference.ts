// The operators in float64, on a sample of their groups.
import { groupsOf, type Groups } from "./groups.js";
import { roundTo } from "./precision.js";
import { valueAt, type Problem } from "./problem.js";
import { EPS, LRN } from "./workloads.js";

export interface Expected {
  /** Where the element is in y. */
  readonly index: number;
  readonly y: number;
  /** What its error is measured in. */
  readonly scale: number;
  /** That of a fused add. */
  readonly sum: number;
}

export interface Sampling {
  readonly groups: number;
  readonly members: number;
}

type Member = (member: number) => number;

/** Bounds the work where groups are long. At least one is always read. */
const MAX_ELEMENTS_READ = 2 ** 22;

/** Evenly spaced, with the first and the last. */
function spread(length: number, wanted: number): number[] {
  const count = Math.max(1, Math.min(length, Math.floor(wanted)));
  const step = (length - 1) / Math.max(count - 1, 1);
  return Array.from({ length: count }, (_, i) => length - 1 - Math.round(i * step));
}

function sumOfPowers(x: Member, begin: number, end: number, power: 1 | 2, centre = 0): number {
  let total = 0;
  for (let i = begin; i < end; i++) {
    const distance = x(i) - centre;
    total += power === 1 ? Math.abs(distance) : distance * distance;
  }
  return total;
}

function momentsOf(x: Member, length: number): [mean: number, variance: number] {
  let total = 0;
  for (let i = 0; i < length; i++) total += x(i);
  const mean = total / length;
  return [mean, sumOfPowers(x, 0, length, 2, mean) / length];
}

/** Gives the members of one group before weight and bias. */
function normalizer({ workload, inputs }: Problem, x: Member, length: number, group: number) {
  const { op, p = 2, size = 1 } = workload;
  if (op === "lrn") {
    return (i: number) => {
      const begin = Math.max(i - Math.floor((size - 1) / 2), 0);
      const end = Math.min(i + Math.floor(size / 2) + 1, length);
      return x(i) / (LRN.bias + (LRN.alpha / size) * sumOfPowers(x, begin, end, 2)) ** LRN.beta;
    };
  }
  if (op === "lp_normalize") {
    const norm = sumOfPowers(x, 0, length, p) ** (1 / p);
    return (i: number) => (norm === 0 ? 0 : x(i) / norm);
  }
  if (op.endsWith("rms_norm")) {
    const root = Math.sqrt(sumOfPowers(x, 0, length, 2) / length + EPS);
    return (i: number) => x(i) / root;
  }
  const [mean, variance] =
    inputs.mean && inputs.variance
      ? [valueAt(inputs.mean, group), valueAt(inputs.variance, group)]
      : momentsOf(x, length);
  return (i: number) => (x(i) - mean) / Math.sqrt(variance + EPS);
}

function expectGroup(problem: Problem, groups: Groups, group: number, members: number): Expected[] {
  const { op, dtype, activation } = problem.workload;
  const { x, residual, weight, bias } = problem.inputs;
  const summed: Member = (member) => {
    const index = groups.indexOf(group, member);
    const value = valueAt(x, index);
    return residual ? roundTo(dtype, value + valueAt(residual, index)) : value;
  };
  const normalize = normalizer(problem, summed, groups.length, group);
  const isCentred = op !== "lrn" && op !== "lp_normalize" && !op.endsWith("rms_norm");
  return spread(groups.length, members).map((member) => {
    const parameter = groups.parameterOf(group, member);
    const factor = weight ? valueAt(weight, parameter) : 1;
    const shift = bias ? valueAt(bias, parameter) : 0;
    const normalized = normalize(member);
    const y = normalized * factor + shift;
    return {
      index: groups.indexOf(group, member),
      y: activation ? y / (1 + Math.exp(-y)) : y,
      scale: Math.abs(factor) * Math.max(Math.abs(normalized), Number(isCentred)) + Math.abs(shift),
      sum: summed(member),
    };
  });
}

export function expectedOf(problem: Problem, sampling: Sampling): Expected[] {
  const groups = groupsOf(problem.workload);
  return spread(groups.count, Math.min(sampling.groups, MAX_ELEMENTS_READ / groups.length)).flatMap(
    (group) => expectGroup(problem, groups, group, sampling.members),
  );
}
