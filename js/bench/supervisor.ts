import { fork, type ChildProcess } from "node:child_process";
import { fileURLToPath } from "node:url";
import type { Answer, BenchBackend, Setting } from "./child.js";
import type { Row, Task } from "./measure.js";
import { messageOf } from "./shared/message.js";

export const CHILD_FLAG = "--child";

/** Measures in a child process, since nothing else can stop a call that hangs or crashes. */
export class Supervisor {
  readonly #backend: BenchBackend;
  readonly #timeoutSeconds: number;
  #child: ChildProcess | undefined;

  constructor(backend: BenchBackend, timeoutSeconds: number) {
    this.#backend = backend;
    this.#timeoutSeconds = timeoutSeconds;
  }

  start(): Promise<Setting> {
    this.#child = fork(fileURLToPath(import.meta.url), [CHILD_FLAG, this.#backend], {
      // Unlike JSON, this keeps a NaN.
      serialization: "advanced",
      stdio: ["ignore", process.stderr, process.stderr, "ipc"],
    });
    return this.#nextAnswer();
  }

  /** A workload that fails is tried again without the peer, which shows whose fault it was. */
  async measure(task: Task): Promise<Row> {
    try {
      if (this.#child === undefined) await this.start();
      this.#child?.send(task);
      return await this.#nextAnswer<Row>();
    } catch (error) {
      this.stop();
      const failure = messageOf(error);
      if (task.peerAbsence === undefined) return this.measure({ ...task, peerAbsence: failure });
      return { workload: task.workload, seconds: {}, errors: {}, failure };
    }
  }

  stop(): void {
    this.#child?.kill("SIGKILL");
    this.#child = undefined;
  }

  #nextAnswer<T>(): Promise<T> {
    const child = this.#child;
    return new Promise((resolve, reject) => {
      const settle = (answer: Answer<T>): void => {
        clearTimeout(timer);
        child?.off("message", settle).off("exit", onExit);
        if ("value" in answer) resolve(answer.value);
        else reject(new Error(answer.error));
      };
      const onExit = (code: number | null, signal: string | null): void => {
        settle({ error: `the process ended with ${String(signal ?? code)}` });
      };
      const timer = setTimeout(() => {
        settle({ error: `no result came within ${String(this.#timeoutSeconds)} s` });
      }, this.#timeoutSeconds * 1000);
      child?.on("message", settle).on("exit", onExit);
    });
  }
}
