// Moves strided tensors into textures and out of them.
import { bytesOf } from "../given.js";
import { at, type Result } from "../reply.js";
import type { Request } from "../request.js";
import type { Job, Texture, Uniforms } from "./job.js";
import { numberOf, type Axis, type Problem, type Role } from "./problem.js";

const FLOAT_BYTES = 4;

/** How a shader finds an operand's elements. */
export interface Addressing {
  readonly origin: number;
  readonly stride: (axis: Axis) => number;
}

export interface Input extends Addressing {
  readonly texture: Texture;
}

/** A result on its way back: its elements, in the order in which `axes` number them. */
export interface Output {
  readonly buffer: number;
  readonly origin: number;
  readonly role: number;
  readonly axes: readonly Axis[];
  readonly read: () => Float32Array;
}

/** Uploads the stretch of memory that holds an operand, or the value that stands in for none. */
export function upload(
  job: Job,
  request: Request,
  problem: Problem,
  name: Role,
  absent = 0,
): Input {
  const role = numberOf(problem, name);
  const { buffer, origin } = at(problem.operands, role);
  if (buffer < 0) {
    return { texture: job.upload(name, Float32Array.of(absent)), origin: 0, stride: () => 0 };
  }
  const stride = (axis: Axis): number => at(axis.strides, role);
  let before = 0;
  let length = 1;
  for (const axis of [...problem.kept, ...problem.reduced]) {
    const reach = (axis.size - 1) * stride(axis);
    before += Math.max(-reach, 0);
    length += Math.abs(reach);
  }
  const { buffer: memory, byteOffset } = bytesOf(at(request.regions, buffer));
  const start = byteOffset + (origin - before) * FLOAT_BYTES;
  const view = new Float32Array(memory, start, length);
  // WebGL refuses memory whose size can change.
  const { resizable, growable } = memory as { resizable?: boolean; growable?: boolean };
  const data = (resizable ?? growable) ? view.slice() : view;
  return { texture: job.upload(name, data), origin: before, stride };
}

/** Numbers the elements along `axes`, and ignores any other axis. */
export function numbering(axes: readonly Axis[]): Addressing {
  const strides = new Map<Axis, number>();
  let count = 1;
  for (const axis of axes) {
    strides.set(axis, count);
    count *= axis.size;
  }
  return { origin: 0, stride: (axis) => strides.get(axis) ?? 0 };
}

/** The uniforms of places.glsl. */
export function places(axes: readonly Axis[], ...operands: Addressing[]): Uniforms {
  const four = [0, 1, 2, 3].map((i) => operands[i] ?? numbering([]));
  return {
    rank: axes.length,
    sizes: axes.map(({ size }) => size),
    strides: axes.flatMap((axis) => four.map(({ stride }) => stride(axis))),
    origins: four.map(({ origin }) => origin),
  };
}

/** In this order a dense output comes back as it lies in memory. */
export function inMemoryOrder(axes: readonly Axis[], role: number): Axis[] {
  const distance = (axis: Axis): number => Math.abs(at(axis.strides, role));
  return [...axes].sort((a, b) => distance(a) - distance(b));
}

/** The bytes from a result's `begin` to its `end`. */
export function download({ role, axes, read }: Output, { origin, begin, end }: Result): Uint8Array {
  const elements = read();
  const dense = numbering(axes);
  if (axes.every((axis) => axis.size === 1 || axis.strides[role] === dense.stride(axis))) {
    return new Uint8Array(elements.buffer);
  }
  const spread = new Float32Array((end - begin) / FLOAT_BYTES);
  let next = 0;
  const walk = (depth: number, start: number): void => {
    const { size, strides } = at(axes, depth);
    const stride = at(strides, role);
    for (let i = 0; i < size; i++) {
      if (depth > 0) walk(depth - 1, start + i * stride);
      else spread[start + i * stride] = elements[next++] ?? 0;
    }
  };
  walk(axes.length - 1, (origin - begin) / FLOAT_BYTES);
  return new Uint8Array(spread.buffer);
}
