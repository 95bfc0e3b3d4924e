import type { Outputs } from "./problem.js";
import type { Batch } from "./timing.js";

/** One implementation, bound to the tensors of one problem. */
export interface Contestant {
  readonly batch: Batch;
  /** Makes one call, and reads these elements of its outputs. */
  readonly sample: (indices: readonly number[]) => Promise<Outputs<number[]>>;
}
