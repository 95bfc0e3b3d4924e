// Connects the button, the worker and the views.
import { BACKENDS } from "../catalog.js";
import type { Report } from "../reports.js";
import { AccuracyTable } from "./accuracy-table.js";
import { BackendList } from "./backend-list.js";
import { byId } from "./dom.js";
import { SpeedChart } from "./speed-chart.js";

const toggle = byId("toggle", HTMLButtonElement);
const status = byId("status", HTMLElement);
const progress = byId("progress", HTMLProgressElement);
const backends = new BackendList(byId("backends", HTMLElement));
const accuracy = new AccuracyTable(byId("accuracy", HTMLTableElement));
const charts = new Map(BACKENDS.map((backend) => [backend, new SpeedChart(backend)]));
byId("speed", HTMLElement).append(...[...charts.values()].map(({ element }) => element));

let worker: Worker | undefined = startWorker();
let run: { readonly start: number; failures: number } | undefined;

function say(text: string, isBad = false): void {
  status.textContent = text;
  status.classList.toggle("bad", isBad);
}

/** Ending the worker stops it in mid-call, and frees its devices and memory. */
function finish(text: string, isBad = false): void {
  worker?.terminate();
  worker = run = undefined;
  toggle.textContent = "Run again";
  say(text, isBad);
}

function conclude({ start, failures }: NonNullable<typeof run>): void {
  const finished = `Finished in ${((performance.now() - start) / 1000).toFixed(0)} s.`;
  progress.value = 1;
  if (failures > 0) finish(`${finished} ${String(failures)} of normkit's checks failed.`, true);
  else if ([...charts.values()].every(({ element }) => element.hidden)) {
    finish("No back end is available in this browser.", true);
  } else finish(`${finished} All of normkit's results are within the tolerance.`);
}

function receive(report: Report): void {
  const chart = "backend" in report ? charts.get(report.backend) : undefined;
  switch (report.kind) {
    case "backend":
      backends.show(report);
      if (chart) chart.element.hidden = "problem" in report.device;
      break;
    case "ready":
      if (!run) say("Ready.");
      break;
    case "progress":
      say(report.doing);
      progress.value = report.fraction;
      break;
    case "accuracy":
      if (accuracy.show(report) && run) run.failures++;
      break;
    case "size":
      chart?.showSize(report);
      break;
    case "speed":
      if (chart?.show(report) && run) run.failures++;
      break;
    case "done":
      if (run) conclude(run);
  }
}

function startWorker(): Worker {
  const started = new Worker("worker.js", { type: "module" });
  started.addEventListener("message", ({ data }: MessageEvent<Report>) => {
    if (started === worker) receive(data);
  });
  started.addEventListener("error", ({ message }) => {
    finish(`The run failed: ${message || "its worker could not be loaded"}`, true);
  });
  return started;
}

function start(): void {
  accuracy.clear();
  for (const chart of charts.values()) chart.clear();
  progress.value = 0;
  toggle.textContent = "Stop";
  say("Starting…");
  run = { start: performance.now(), failures: 0 };
  (worker ??= startWorker()).postMessage("run");
}

toggle.addEventListener("click", () => {
  if (run) finish("Stopped.");
  else start();
});
