// A worker, as something to ask.
import type { Method, Outcome, Problem, Task, ValueOf } from "../tasks.js";

const OPENING_SECONDS = 20;
const TASK_SECONDS = 90;

/** Fetched once, so that later runs need no server. */
const script = fetch("worker.js").then(async (response) => {
  if (!response.ok) throw new Error(`worker.js has status ${String(response.status)}`);
  return URL.createObjectURL(await response.blob());
});

export class Runner {
  readonly method: Method;
  /** Gives the device's name. */
  readonly opened: Promise<Outcome<string>>;
  /** Why it can do no more. */
  ending: Problem | undefined;
  #worker: Worker | undefined;
  #settle: ((outcome: Outcome<never>) => void) | undefined;

  constructor(method: Method) {
    this.method = method;
    this.opened = this.#open();
  }

  /** One task at a time. */
  async ask<T extends Task>(task: T): Promise<Outcome<ValueOf<T>>> {
    if (this.ending) return this.ending;
    const seconds = task.kind === "open" ? OPENING_SECONDS : TASK_SECONDS;
    const timer = setTimeout(() => {
      this.end({ problem: `no answer came within ${String(seconds)} s`, cause: "silent" });
    }, seconds * 1000);
    const outcome = await new Promise<Outcome<never>>((resolve) => {
      this.#settle = resolve;
      this.#worker?.postMessage(task);
    });
    clearTimeout(timer);
    if ("cause" in outcome && (outcome.cause === "lost" || task.kind === "open")) this.end(outcome);
    return outcome;
  }

  /** Ending the worker stops it in mid-call, and frees its device and memory. */
  end(reason: Problem = { problem: "it was stopped", cause: "silent" }): void {
    this.ending ??= reason;
    this.#worker?.terminate();
    this.#settle?.(this.ending);
  }

  async #open(): Promise<Outcome<string>> {
    try {
      const address = await script;
      if (this.ending) return this.ending;
      this.#worker = new Worker(address, { type: "module" });
      this.#worker.onmessage = ({ data }: MessageEvent<Outcome<never>>) => this.#settle?.(data);
      this.#worker.onerror = ({ message }) => {
        this.end({ problem: message || "its worker could not start", cause: "silent" });
      };
    } catch (error) {
      this.end({ problem: `its worker could not be loaded (${String(error)})`, cause: "silent" });
    }
    return this.ask({ kind: "open", method: this.method });
  }
}
