// What the core asks of WebGL. core/backend.cpp writes it.
import { at, type Reader } from "../reply.js";

/** The core's names for the operands that shaders have; LRN has the first two. */
export type Role = "x" | "y" | "weight" | "bias" | "mean" | "variance" | "rstd";

/** The number of `Statistic::given`. */
export const GIVEN = 3;

export interface Axis {
  readonly size: number;
  /** For each operand, in elements. */
  readonly strides: readonly number[];
}

export interface Operand {
  readonly name: string;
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
  readonly infinityGivesNan: boolean;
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

/** An operand's place among `operands`, and among each axis's strides. */
export function numberOf({ operands }: Problem, role: Role): number {
  return operands.findIndex(({ name }) => name === role);
}

function readLayout(words: Reader): Layout {
  const axes = (): Axis[] => words.many(() => ({ size: words.number(), strides: words.list() }));
  const operands = words.many(() => ({
    name: words.text(),
    buffer: words.number(),
    origin: words.number(),
  }));
  return { operands, kept: axes(), reduced: axes() };
}

/** The core may list a group's short innermost run among the kept axes, as a bundle of columns. */
function unbundle(layout: Layout, bundle: number): Layout {
  if (bundle === 1) return layout;
  const { size, strides } = at(layout.kept, 0);
  const bundles = { size: size / bundle, strides: strides.map((stride) => stride * bundle) };
  return {
    ...layout,
    kept: [bundles, ...layout.kept.slice(1)],
    reduced: [{ size: bundle, strides }, ...layout.reduced],
  };
}

export function readProblem(words: Reader): Problem {
  const next = (): number => words.number();
  if (next() === 0) {
    const [statistic, bundle, eps] = [next(), next(), next()];
    const infinityGivesNan = next() !== 0;
    return { statistic, eps, infinityGivesNan, ...unbundle(readLayout(words), bundle) };
  }
  const formula = { alpha: next(), beta: next(), bias: next() };
  const window = { size: next(), below: next(), above: next() };
  return { ...formula, ...window, ...readLayout(words) };
}
