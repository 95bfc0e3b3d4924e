// Connects the button, the runs and the views.
import { BACKEND_TITLES } from "../catalog.js";
import { AccuracyTable } from "./accuracy-table.js";
import { BackendList } from "./backend-list.js";
import { byId } from "./dom.js";
import { Run, type Summary, type Views } from "./run.js";
import { SpeedCharts } from "./speed-charts.js";

const toggle = byId("toggle", HTMLButtonElement);
const status = byId("status", HTMLElement);
const progress = byId("progress", HTMLProgressElement);
const views: Views = {
  backends: new BackendList(byId("backends", HTMLElement)),
  accuracy: new AccuracyTable(byId("accuracy", HTMLTableElement)),
  speed: new SpeedCharts(byId("speed", HTMLElement)),
  onProgress(doing, fraction) {
    say(doing);
    progress.value = fraction;
  },
};

/** The first run has looked for the back ends before it starts. */
let waiting: Run | undefined = new Run(views);
let running: Run | undefined;

function say(text: string, isBad = false): void {
  // A screen reader would repeat it.
  if (status.textContent !== text) status.textContent = text;
  status.classList.toggle("bad", isBad);
}

function setRunning(run: Run | undefined): void {
  running = run;
  toggle.textContent = run ? "Stop" : "Run again";
  document.body.classList.toggle("running", run !== undefined);
}

function conclude({ passed, failed, interrupted }: Summary, seconds: number): void {
  const sentences = [`Finished in ${seconds.toFixed(0)} s.`];
  if (failed > 0) sentences.push(`${String(failed)} of normkit's checks failed.`);
  else if (passed > 0)
    sentences.push(`All ${String(passed)} of normkit's results are within the tolerance.`);
  else sentences.push("No back end could be checked in this browser.");
  for (const backend of interrupted) {
    sentences.push(`${BACKEND_TITLES[backend]} stopped working on the way; its card says why.`);
  }
  progress.value = 1;
  say(sentences.join(" "), failed > 0 || passed === 0);
}

async function start(): Promise<void> {
  const run = waiting ?? new Run(views);
  waiting = undefined;
  setRunning(run);
  // They stay until this run replaces them.
  for (const result of document.querySelectorAll(".result")) result.classList.add("earlier");
  views.onProgress("Starting…", 0);
  const begin = performance.now();
  const summary = await run.start();
  if (summary === undefined) return;
  setRunning(undefined);
  conclude(summary, (performance.now() - begin) / 1000);
}

function stop(run: Run): void {
  run.stop();
  setRunning(undefined);
  const hasEarlier = document.querySelector(".earlier") !== null;
  say(hasEarlier ? "Stopped. Results in italics are from an earlier run." : "Stopped.");
}

void waiting.ready.then(() => {
  if (waiting) say("Ready.");
});

toggle.addEventListener("click", ({ detail: clicks }) => {
  // The second half of a double click would undo the first.
  if (clicks > 1) return;
  if (running) stop(running);
  else void start();
});
