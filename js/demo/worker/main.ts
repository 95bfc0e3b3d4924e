// Serves one back end, or the textbook's formulas, so that one that hangs holds up no other.
import { init, NormkitError, type Normkit } from "normkit";
import { messageOf } from "../../bench/shared/message.js";
import { HARD_CASES, SPEED_CASES } from "../catalog.js";
import type { Outcome, Problem, Task } from "../tasks.js";
import { errorOn } from "./accuracy.js";
import { bytesPerSecondOn, chooseElements } from "./speed.js";

/** The news of a loss may come after the failure that it caused. */
const LOSS_DELAY_MILLISECONDS = 200;

let normkit: Normkit | undefined;

function required<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("the page asked for what the worker lacks");
  return value;
}

async function perform(task: Task): Promise<string | number> {
  switch (task.kind) {
    case "open":
      if (task.method === "textbook") return "JavaScript";
      normkit = await init({ backend: task.method });
      return normkit.deviceName;
    case "accuracy":
      return errorOn(required(HARD_CASES[task.number]), normkit);
    case "size":
      return chooseElements(required(normkit), required(SPEED_CASES[0]).workload);
    case "speed":
      return bytesPerSecondOn(required(normkit), required(SPEED_CASES[task.number]), task.elements);
  }
}

async function causeOf(error: unknown): Promise<Problem["cause"]> {
  if (error instanceof NormkitError) {
    if (error.code === "unavailable") return "unsupported";
    if (error.code === "device_failure" && error.message.includes(" lost")) return "lost";
  }
  if (normkit?.device === undefined) return "failed";
  const delay = new Promise((resolve) => setTimeout(resolve, LOSS_DELAY_MILLISECONDS));
  return (await Promise.race([normkit.device.lost, delay])) ? "lost" : "failed";
}

async function attempt(task: Task): Promise<Outcome<string | number>> {
  try {
    return { value: await perform(task) };
  } catch (error) {
    return { problem: messageOf(error), cause: await causeOf(error) };
  }
}

addEventListener("message", ({ data }: MessageEvent<Task>) => {
  void attempt(data).then((outcome) => {
    postMessage(outcome);
  });
});
