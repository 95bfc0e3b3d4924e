// What the core asks of WebGL. core/gpu_backend.cpp writes it.
import type { Core } from "../core.js";
import { at, type Reader, type Reply } from "../reply.js";
import { Request } from "../request.js";

/** The numbers of a problem's operands; LRN has the first two. */
export const Role = { x: 0, y: 1, weight: 2, bias: 3, mean: 6, variance: 7, rstd: 8 };

/** The number of `Statistic::given`. */
export const GIVEN = 3;

export interface Axis {
  readonly size: number;
  /** For each operand, in elements. */
  readonly strides: readonly number[];
}

export interface Operand {
  /** Negative if the call has no such operand. */
  readonly buffer: number;
  /** In elements. */
  readonly origin: number;
}

/** Kept axes number the groups, and reduced axes the elements of a group, innermost first. */
interface Layout {
  readonly operands: readonly Operand[];
  readonly kept: readonly Axis[];
  readonly reduced: readonly Axis[];
}

export interface Normalization extends Layout {
  readonly statistic: number;
  readonly eps: number;
}

export interface Lrn extends Layout {
  readonly alpha: number;
  readonly beta: number;
  readonly bias: number;
  readonly size: number;
  readonly below: number;
  readonly above: number;
}

export type Problem = Normalization | Lrn;

export function countOf(axes: readonly Axis[]): number {
  return axes.reduce((product, { size }) => product * size, 1);
}

function readProblem(words: Reader): Problem {
  const next = (): number => words.number();
  const axes = (): Axis[] => words.many(() => ({ size: next(), strides: words.list() }));
  const formula =
    next() === 0
      ? { statistic: next(), divisor: next(), eps: next() }
      : { alpha: next(), beta: next(), bias: next(), size: next(), below: next(), above: next() };
  const operands = words.many(() => ({ buffer: next(), origin: next() }));
  return { ...formula, operands, kept: axes(), reduced: axes() };
}

/** The core may list a group's short innermost run among the kept axes, as a bundle of columns. */
function unbundle(problem: Problem, groups: number): Problem {
  const bundle = countOf(problem.kept) / groups;
  if (bundle === 1) return problem;
  const { size, strides } = at(problem.kept, 0);
  const bundles = { size: size / bundle, strides: strides.map((stride) => stride * bundle) };
  return {
    ...problem,
    kept: [bundles, ...problem.kept.slice(1)],
    reduced: [{ size: bundle, strides }, ...problem.reduced],
  };
}

/** Validates a call, and gives its problems. */
export function plan(core: Core, request: Request): Reply<Problem> {
  const ask = (about: Request) => core.during(() => core.run(about, "webgl", readProblem));
  const reply = ask(request);
  const steps = reply.steps.map((problem) => {
    if (!("statistic" in problem) || problem.statistic === GIVEN) return problem;
    // The description leaves out the bundle's width, but the number of statistics tells it.
    let statistics = reply.results[1];
    const grouping = request.arguments.filter(({ name }) => name === "x" || name === "axis");
    if (grouping.some(({ value }) => Array.isArray(value))) {
      statistics ??= ask(new Request("moments", grouping)).results[0];
    }
    return statistics === undefined ? problem : unbundle(problem, statistics.size);
  });
  return { ...reply, steps };
}
