// What the page asks of a worker. Each task gets one outcome.
import type { Backend } from "normkit";

export type Method = Backend | "textbook";

export type Task =
  /** Comes first, and gives the device's name. */
  | { readonly kind: "open"; readonly method: Method }
  /** Gives the largest error on one of `HARD_CASES`. */
  | { readonly kind: "accuracy"; readonly number: number }
  /** Gives the number of elements that suits the back end. */
  | { readonly kind: "size" }
  /** Gives bytes per second, for one of `SPEED_CASES`. */
  | { readonly kind: "speed"; readonly number: number; readonly elements: number };

export type ValueOf<T extends Task> = T extends { kind: "open" } ? string : number;

export interface Problem {
  readonly problem: string;
  /** Only "failed" is normkit's fault. After "lost" or "silent" the worker can do no more. */
  readonly cause: "unsupported" | "lost" | "silent" | "failed";
}

export type Outcome<T> = { readonly value: T } | Problem;
