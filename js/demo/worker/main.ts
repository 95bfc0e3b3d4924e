// Opens the back ends at once, and runs everything when the page sends a message.
import { init, type Normkit } from "normkit";
import { BACKENDS } from "../catalog.js";
import { accuracySteps } from "./accuracy.js";
import { attempt, report } from "./reporting.js";
import { speedSteps } from "./speed.js";

async function openBackends(): Promise<Normkit[]> {
  const opened: Normkit[] = [];
  for (const backend of BACKENDS) {
    const device = await attempt(async () => {
      const normkit = await init({ backend });
      opened.push(normkit);
      return normkit.deviceName;
    });
    report({ kind: "backend", backend, device });
  }
  report({ kind: "ready" });
  return opened;
}

async function run(backends: readonly Normkit[]): Promise<void> {
  const steps = [...accuracySteps(backends), ...backends.flatMap(speedSteps)];
  const total = steps.reduce((sum, { weight }) => sum + weight, 0);
  let done = 0;
  for (const step of steps) {
    report({ kind: "progress", doing: step.doing, fraction: done / total });
    await step.run();
    done += step.weight;
  }
  report({ kind: "done" });
}

const opening = openBackends();
// A rejection would not reach the page, but a reported error does.
addEventListener("message", () => void opening.then(run).catch(reportError));
