import { NormkitError } from "normkit";
import { messageOf } from "../../bench/shared/message.js";
import type { Outcome, Report } from "../reports.js";

/** A part of the run that the progress bar counts. */
export interface Step {
  readonly doing: string;
  /** Its duration, roughly, beside that of an accuracy check. */
  readonly weight: number;
  readonly run: () => Promise<void>;
}

export function report(message: Report): void {
  postMessage(message);
}

/** Keeps a failure for the place on the page where the result would have been. */
export async function attempt<T>(work: () => T | Promise<T>): Promise<Outcome<T>> {
  try {
    return { value: await work() };
  } catch (error) {
    const isUnsupported = error instanceof NormkitError && error.code === "unavailable";
    return { problem: messageOf(error), isUnsupported };
  }
}
