// A chart for each back end, all on one scale.
import type { Backend } from "normkit";
import { BYTES } from "../../bench/shared/precision.js";
import { BACKEND_TITLES, BACKENDS, speedCasesOf, type SpeedCase } from "../catalog.js";
import type { Outcome } from "../tasks.js";
import { element } from "./dom.js";

const CAPTIONS: Record<Backend, string> = {
  webgpu: "Data stays on the GPU, and calls share one encoder.",
  webgl: "Includes sending each tensor to the GPU and back.",
  wasm: "One thread, on tensors that stay in its memory.",
};

const ABSENCES = {
  unsupported: "not offered",
  lost: "not run",
  silent: "not run",
  failed: "failed",
};

function formatSize(bytes: number): string {
  return bytes < 2 ** 20 ? `${String(bytes / 2 ** 10)} KiB` : `${String(bytes / 2 ** 20)} MiB`;
}

function formatRate(rate: number): string {
  return `${rate < 100 ? rate.toPrecision(rate < 1 ? 2 : 3) : rate.toFixed(0)} GB/s`;
}

function createRow({ title, isCopy }: SpeedCase) {
  const figure = element("span", {}, "–");
  const bar = element("div", { className: "bar", hidden: true });
  const problem = element("small", { className: "bad" });
  const item = element(
    "li",
    { className: isCopy ? "copy" : "" },
    element("div", { className: "split" }, element("span", {}, title), figure),
    element("div", { className: "track" }, bar),
    problem,
  );
  return { item, figure, bar, problem, rate: 0 };
}

function createChart(backend: Backend) {
  const rows = new Map(speedCasesOf(backend).map((each) => [each.title, createRow(each)]));
  const size = element("span");
  const card = element(
    "article",
    { className: `chart ${backend}` },
    element("div", { className: "split" }, element("h3", {}, BACKEND_TITLES[backend]), size),
    element("small", {}, CAPTIONS[backend]),
    element("ul", {}, ...[...rows.values()].map(({ item }) => item)),
  );
  return { card, size, rows };
}

export class SpeedCharts {
  readonly #container: HTMLElement;
  readonly #charts = new Map(BACKENDS.map((backend) => [backend, createChart(backend)]));

  constructor(container: HTMLElement) {
    this.#container = container;
    container.append(...[...this.#charts.values()].map(({ card }) => card));
  }

  setOffered(backend: Backend, isOffered: boolean): void {
    const chart = this.#charts.get(backend);
    if (chart) chart.card.hidden = !isOffered;
  }

  show(backend: Backend, title: string, bytesPerSecond: Outcome<number>, elements?: number): void {
    const chart = this.#charts.get(backend);
    const row = chart?.rows.get(title);
    if (chart === undefined || row === undefined) return;
    if (elements) chart.size.textContent = `${formatSize(elements * BYTES.float32)} tensors`;
    const absence = "problem" in bytesPerSecond ? bytesPerSecond : undefined;
    row.rate = "value" in bytesPerSecond ? bytesPerSecond.value / 1e9 : 0;
    row.figure.className = "result";
    row.figure.textContent = absence ? ABSENCES[absence.cause] : formatRate(row.rate);
    row.problem.textContent = absence?.cause === "failed" ? absence.problem : "";
    row.bar.hidden = absence !== undefined;
    row.bar.style.setProperty("--value", String(row.rate));
    const rows = [...this.#charts.values()].flatMap((each) => [...each.rows.values()]);
    this.#container.style.setProperty("--most", String(Math.max(...rows.map(({ rate }) => rate))));
  }
}
