// The draws that solve each kind of problem.
import { at } from "../reply.js";
import type { Request } from "../request.js";
import type { Job, Texture } from "./job.js";
import { inMemoryOrder, numbering, places, upload, type Input, type Output } from "./operands.js";
import {
  countOf,
  GIVEN,
  numberOf,
  type Lrn,
  type Normalization,
  type Problem,
  type Role,
} from "./problem.js";
import { FAN_IN } from "./programs.js";

/** As `wide` in numbers.glsl, for value / divisor. */
function toWide(value: number, divisor = 1): [number, number] {
  if (value === 0) return [0, -1e5];
  const own = Math.min(Math.floor(Math.log2(value)), 1023);
  const mantissa = Math.fround(value / 2 ** own / divisor);
  const rest = Math.floor(Math.log2(mantissa));
  return [mantissa / 2 ** rest, own + rest];
}

function summarize(job: Job, { kept, reduced, statistic }: Normalization, x: Input): Texture {
  const length = countOf(reduced);
  const uniforms = { ...places([...reduced, ...kept], x), statistic, group_length: length };
  let source = x.texture;
  let span = 1;
  do {
    const nodes = Math.ceil(length / span / FAN_IN);
    source = job.draw("summarize", countOf(kept) * nodes, { ...uniforms, source, span });
    span *= FAN_IN;
  } while (span < length);
  return source;
}

function gatherGiven(job: Job, request: Request, problem: Normalization): Texture {
  const mean = upload(job, request, problem, "mean");
  const variance = upload(job, request, problem, "variance");
  return job.draw("given", countOf(problem.kept), {
    ...places(problem.kept, mean, variance),
    mean: mean.texture,
    variance: variance.texture,
  });
}

function normalize(job: Job, request: Request, problem: Normalization, x: Input): Output[] {
  const { operands, kept, reduced, statistic, eps } = problem;
  const isGiven = statistic === GIVEN;
  const summaries = isGiven ? gatherGiven(job, request, problem) : summarize(job, problem, x);
  // Multiplying by 1 or adding -0 changes nothing, not even the sign of a zero.
  const weight = upload(job, request, problem, "weight", 1);
  const bias = upload(job, request, problem, "bias", -0);
  const written: Role[] = isGiven ? ["y", "rstd"] : ["y", "rstd", "mean"];
  return written.flatMap((name) => {
    const role = numberOf(problem, name);
    const { buffer, origin } = at(operands, role);
    if (buffer < 0) return [];
    const axes = inMemoryOrder(name === "y" ? [...reduced, ...kept] : kept, role);
    const read = job.compute("normalize", countOf(axes), {
      ...places(axes, x, weight, bias, numbering(kept)),
      x: x.texture,
      weight: weight.texture,
      bias: bias.texture,
      summaries,
      statistic,
      group_length: countOf(reduced),
      writes_mean: Number(name === "mean"),
      writes_rstd: Number(name === "rstd"),
      eps: toWide(eps),
      infinity_gives_nan: Number(problem.infinityGivesNan),
    });
    return { buffer, origin, role, axes, read };
  });
}

function lrn(job: Job, problem: Lrn, x: Input): Output[] {
  const { operands, kept, reduced, alpha, beta, bias, size, below, above } = problem;
  const channels = at(reduced, 0);
  const role = numberOf(problem, "y");
  const axes = inMemoryOrder([channels, ...kept], role);
  const uniforms = {
    ...places(axes, x, numbering(reduced)),
    x: x.texture,
    sums: x.texture,
    span: 1,
    channels: channels.size,
    below,
    above,
    x_step: x.stride(channels),
    sums_step: numbering(axes).stride(channels),
  };
  const taps = Math.min(below + above + 1, channels.size);
  for (; uniforms.span * FAN_IN <= taps; uniforms.span *= FAN_IN) {
    uniforms.sums = job.draw("widen", countOf(axes), uniforms);
  }

  const exponent = Math.min(Math.max(-beta, -1e30), 1e30);
  // Veltkamp's split, which leaves 13 bits in the head.
  const spread = exponent * (2 ** 40 + 1);
  const head = spread - (spread - exponent);
  const read = job.compute("lrn", countOf(axes), {
    ...uniforms,
    factor: toWide(alpha, size),
    addend: toWide(bias),
    exponent_head: head,
    exponent_tail: exponent - head,
  });
  return [{ ...at(operands, role), role, axes, read }];
}

export function solve(job: Job, request: Request, problem: Problem): Output[] {
  const x = upload(job, request, problem, "x");
  return "statistic" in problem ? normalize(job, request, problem, x) : lrn(job, problem, x);
}
