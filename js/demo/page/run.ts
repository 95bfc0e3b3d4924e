// One pass through every check, on workers of its own.
import type { Backend } from "normkit";
import { BACKEND_TITLES, BACKENDS, HARD_CASES, speedCasesOf } from "../catalog.js";
import type { Outcome } from "../tasks.js";
import type { AccuracyTable } from "./accuracy-table.js";
import type { BackendList } from "./backend-list.js";
import { Runner } from "./runner.js";
import type { SpeedCharts } from "./speed-charts.js";

/** Of a timing, roughly, beside that of an accuracy check. */
const TIMING_WEIGHT = 8;

export interface Views {
  readonly backends: BackendList;
  readonly accuracy: AccuracyTable;
  readonly speed: SpeedCharts;
  readonly onProgress: (doing: string, fraction: number) => void;
}

export interface Summary {
  readonly passed: number;
  readonly failed: number;
  /** The back ends that were lost or fell silent on the way. */
  readonly interrupted: readonly Backend[];
}

/** Looks for the back ends at once, and checks them when it is started. */
export class Run {
  /** Resolves when each has been found or given up. */
  readonly ready: Promise<unknown>;
  readonly #views: Views;
  readonly #runners = new Map(BACKENDS.map((backend) => [backend, new Runner(backend)]));
  readonly #textbook = new Runner("textbook");
  readonly #summary = { passed: 0, failed: 0, interrupted: [] as Backend[] };
  #isStopped = false;
  #done = 0;

  constructor(views: Views) {
    this.#views = views;
    const searches = [...this.#runners].map(async ([backend, { opened }]) => {
      const device = await opened;
      if (this.#isStopped) return;
      views.backends.show(backend, device);
      views.speed.setOffered(backend, "value" in device);
      if (!("value" in device)) views.accuracy.setMissing(backend);
    });
    this.ready = Promise.all(searches);
  }

  /** Gives nothing if it was stopped. */
  async start(): Promise<Summary | undefined> {
    const runners = [...this.#runners];
    await this.#checkAccuracy(this.#textbook);
    // Side by side, so that one that is slow to open holds up no other. Timings can't be.
    await Promise.all(runners.map(([, runner]) => this.#checkAccuracy(runner)));
    for (const [backend, runner] of runners) await this.#checkSpeed(backend, runner);
    const wasStopped = this.#isStopped;
    this.stop();
    return wasStopped ? undefined : this.#summary;
  }

  stop(): void {
    this.#isStopped = true;
    for (const runner of [this.#textbook, ...this.#runners.values()]) runner.end();
  }

  #announce(doing: string, weight: number): void {
    const timings = BACKENDS.reduce((count, each) => count + speedCasesOf(each).length + 1, 0);
    const total = (BACKENDS.length + 1) * HARD_CASES.length + timings * TIMING_WEIGHT;
    if (!this.#isStopped) this.#views.onProgress(doing, this.#done / total);
    this.#done += weight;
  }

  #count({ method, ending }: Runner, outcome: Outcome<unknown>, passes: boolean): void {
    const summary = this.#summary;
    if (method === "textbook") return;
    if ("value" in outcome || outcome.cause === "failed") {
      summary[passes ? "passed" : "failed"]++;
    } else if (ending && !summary.interrupted.includes(method)) {
      summary.interrupted.push(method);
      this.#views.backends.show(method, ending);
    }
  }

  async #checkAccuracy(runner: Runner): Promise<void> {
    if ("problem" in (await runner.opened)) {
      this.#done += HARD_CASES.length;
      return;
    }
    for (const [number, hardCase] of HARD_CASES.entries()) {
      this.#announce("Checking accuracy…", 1);
      const error = await runner.ask({ kind: "accuracy", number });
      if (this.#isStopped) return;
      this.#count(runner, error, this.#views.accuracy.show(hardCase, runner.method, error));
    }
  }

  async #checkSpeed(backend: Backend, runner: Runner): Promise<void> {
    const cases = speedCasesOf(backend);
    if ("problem" in (await runner.opened)) {
      this.#done += (cases.length + 1) * TIMING_WEIGHT;
      return;
    }
    this.#announce(`${BACKEND_TITLES[backend]}: choosing a size`, TIMING_WEIGHT);
    const size = await runner.ask({ kind: "size" });
    for (const [number, { title, isCopy }] of cases.entries()) {
      this.#announce(`${BACKEND_TITLES[backend]}: ${title}`, TIMING_WEIGHT);
      const rate =
        "value" in size ? await runner.ask({ kind: "speed", number, elements: size.value }) : size;
      if (this.#isStopped) return;
      this.#views.speed.show(backend, title, rate, "value" in size ? size.value : undefined);
      // A copy is not one of normkit's results.
      if (!isCopy || runner.ending) this.#count(runner, rate, "value" in rate);
    }
  }
}
