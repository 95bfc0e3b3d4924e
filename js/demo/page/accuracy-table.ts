import type { Backend } from "normkit";
import { formatError, toleranceOf } from "../../bench/shared/accuracy.js";
import { BACKEND_TITLES, BACKENDS, HARD_CASES, type HardCase } from "../catalog.js";
import type { Method, Outcome } from "../tasks.js";
import { element } from "./dom.js";

const METHODS: readonly Method[] = [...BACKENDS, "textbook"];
const TITLES: Record<Method, string> = { ...BACKEND_TITLES, textbook: "Textbook" };

function heading(scope: "col" | "row", title: string, detail: string): HTMLElement {
  return element("th", { scope }, title, element("small", {}, detail));
}

function columnHeading(method: Method): HTMLElement {
  if (method === "textbook") return heading("col", TITLES[method], "not normkit");
  const tolerance = toleranceOf(method, { op: "layer_norm" });
  return heading("col", TITLES[method], `within ${tolerance.toExponential()}`);
}

export class AccuracyTable {
  readonly #results = new Map<string, HTMLElement>();

  constructor(table: HTMLTableElement) {
    const corner = element("th", { scope: "col" }, "Input");
    table.createTHead().append(element("tr", {}, corner, ...METHODS.map(columnHeading)));
    const body = table.createTBody();
    for (const { title, workload } of HARD_CASES) {
      const note = workload.op === "lrn" ? ", with four times the tolerance" : "";
      const cells = METHODS.map((method) => {
        const result = element("div", {}, "–");
        this.#results.set(title + method, result);
        // A narrow screen shows these in place of the columns' headings.
        const name = method === "textbook" ? "Textbook, not normkit" : TITLES[method];
        return element(
          "td",
          { className: method },
          element("small", { className: "label" }, name),
          result,
        );
      });
      body.append(element("tr", {}, heading("row", title, workload.name + note), ...cells));
    }
  }

  setMissing(backend: Backend): void {
    for (const { title } of HARD_CASES) this.#fill(title + backend, "", "–");
  }

  /** Tells whether the error is within the tolerance. */
  show({ title, workload }: HardCase, method: Method, error: Outcome<number>): boolean {
    const key = title + method;
    if ("problem" in error) {
      if (error.cause !== "failed") this.#fill(key, "result", "not run");
      else this.#fill(key, "result bad", "Error", element("small", {}, error.problem));
      return false;
    }
    // The textbook gets the more lenient of normkit's two tolerances.
    const passes = error.value <= toleranceOf(method === "textbook" ? "webgpu" : method, workload);
    const mark = element(
      "span",
      { role: "img", ariaLabel: passes ? "within the tolerance" : "beyond the tolerance" },
      passes ? "✓" : "✗",
    );
    const verdict = passes ? "good" : method === "textbook" ? "notice" : "bad";
    this.#fill(key, `result ${verdict}`, `${formatError(error.value)}\u00a0`, mark);
    return passes;
  }

  #fill(key: string, className: string, ...children: (Node | string)[]): void {
    const result = this.#results.get(key);
    if (result) Object.assign(result, { className }).replaceChildren(...children);
  }
}
