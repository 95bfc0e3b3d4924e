import { formatError, toleranceOf } from "../../bench/shared/accuracy.js";
import { BACKEND_TITLES, BACKENDS, HARD_CASES } from "../catalog.js";
import type { Method, ReportOf } from "../reports.js";
import { element } from "./dom.js";

const METHODS: readonly Method[] = [...BACKENDS, "textbook"];

function heading(scope: "col" | "row", title: string, detail: string): HTMLElement {
  return element("th", { scope }, title, element("small", {}, detail));
}

function columnHeading(method: Method): HTMLElement {
  if (method === "textbook") return heading("col", "Textbook", "float32");
  const tolerance = toleranceOf(method, { op: "layer_norm" });
  return heading("col", BACKEND_TITLES[method], `within ${tolerance.toExponential()}`);
}

export class AccuracyTable {
  readonly #cells = new Map<string, HTMLElement>();

  constructor(table: HTMLTableElement) {
    const corner = element("th", { scope: "col" }, "Input");
    table.createTHead().append(element("tr", {}, corner, ...METHODS.map(columnHeading)));
    const body = table.createTBody();
    for (const { title, workload } of HARD_CASES) {
      const note = workload.op === "lrn" ? ", with four times the tolerance" : "";
      const row = body.appendChild(element("tr", {}, heading("row", title, workload.name + note)));
      for (const method of METHODS) this.#cells.set(title + method, row.insertCell());
    }
    this.clear();
  }

  clear(): void {
    for (const cell of this.#cells.values()) cell.replaceChildren("–");
  }

  /** Tells whether normkit failed. */
  show({ title, method, error, tolerance }: ReportOf<"accuracy">): boolean {
    const passes = "value" in error && error.value <= tolerance;
    const mark = element(
      "span",
      { role: "img", ariaLabel: passes ? "within the tolerance" : "failed" },
      passes ? "✓" : "✗",
    );
    const text = "value" in error ? formatError(error.value) : "Error";
    const result = element("span", { className: passes ? "good" : "bad" }, text, " ", mark);
    if ("problem" in error) result.append(element("small", {}, error.problem));
    this.#cells.get(title + method)?.replaceChildren(result);
    return !passes && method !== "textbook";
  }
}
