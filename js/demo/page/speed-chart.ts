import type { Backend } from "normkit";
import { BACKEND_TITLES, COPY_TITLE, hasCopy, SPEED_CASES } from "../catalog.js";
import type { ReportOf } from "../reports.js";
import { element } from "./dom.js";

const CAPTIONS: Record<Backend, string> = {
  webgpu: "Data stays on the GPU, and calls share one encoder.",
  webgl: "Includes sending each tensor to the GPU and back.",
  wasm: "One thread, with a new array from every call.",
};

function formatSize(bytes: number): string {
  return bytes < 2 ** 20 ? `${String(bytes / 2 ** 10)} KiB` : `${String(bytes / 2 ** 20)} MiB`;
}

function createRow(title: string) {
  const figure = element("span");
  const bar = element("div", { className: "bar" });
  const problem = element("small", { className: "bad" });
  const item = element(
    "li",
    { className: title === COPY_TITLE ? "copy" : "" },
    element("div", { className: "split" }, element("span", {}, title), figure),
    element("div", { className: "track" }, bar),
    problem,
  );
  return { item, figure, bar, problem };
}

export class SpeedChart {
  readonly element: HTMLElement;
  readonly #size = element("span");
  readonly #rows: Map<string, ReturnType<typeof createRow>>;
  #most = 0;

  constructor(backend: Backend) {
    const titles = SPEED_CASES.map(({ title }) => title).concat(hasCopy(backend) ? COPY_TITLE : []);
    this.#rows = new Map(titles.map((title) => [title, createRow(title)]));
    this.element = element(
      "article",
      { className: "chart" },
      element(
        "div",
        { className: "split" },
        element("h3", {}, BACKEND_TITLES[backend]),
        this.#size,
      ),
      element("small", {}, CAPTIONS[backend]),
      element("ul", {}, ...[...this.#rows.values()].map(({ item }) => item)),
    );
    this.clear();
  }

  clear(): void {
    this.#most = 0;
    this.#size.textContent = "";
    for (const { figure, bar, problem } of this.#rows.values()) {
      figure.textContent = "–";
      problem.textContent = "";
      bar.style.removeProperty("--value");
    }
  }

  showSize({ bytes }: ReportOf<"size">): void {
    this.#size.textContent = `${formatSize(bytes)} tensors`;
  }

  /** Tells whether normkit failed. */
  show({ title, bytesPerSecond }: ReportOf<"speed">): boolean {
    const row = this.#rows.get(title);
    if (row === undefined) return false;
    if ("problem" in bytesPerSecond) {
      const { isUnsupported, problem } = bytesPerSecond;
      row.figure.textContent = isUnsupported ? "not offered" : "failed";
      row.problem.textContent = isUnsupported ? "" : problem;
      return !isUnsupported;
    }
    const rate = bytesPerSecond.value / 1e9;
    this.#most = Math.max(this.#most, rate);
    row.figure.textContent = `${rate < 100 ? rate.toPrecision(rate < 1 ? 2 : 3) : rate.toFixed(0)} GB/s`;
    row.bar.style.setProperty("--value", String(rate));
    this.element.style.setProperty("--most", String(this.#most));
    return false;
  }
}
