import type { Backend } from "normkit";
import { BACKEND_TITLES, BACKENDS } from "../catalog.js";
import type { ReportOf } from "../reports.js";
import { element } from "./dom.js";

function asSentence(message: string): string {
  const reason = message.replace(/^init: (\w+ is unavailable: )?/, "");
  return `${reason.charAt(0).toUpperCase()}${reason.slice(1)}.`;
}

export class BackendList {
  readonly #cards = new Map<Backend, HTMLElement>();

  constructor(list: HTMLElement) {
    for (const backend of BACKENDS) {
      this.#cards.set(backend, list.appendChild(element("li")));
      this.#fill(backend, "", "…", "Looking for it");
    }
  }

  show({ backend, device }: ReportOf<"backend">): void {
    if ("value" in device) this.#fill(backend, "good", "Available", device.value);
    else this.#fill(backend, "bad", "Not available", asSentence(device.problem));
  }

  #fill(backend: Backend, className: string, state: string, detail: string): void {
    const title = element("h3", {}, BACKEND_TITLES[backend]);
    const head = element(
      "div",
      { className: "split" },
      title,
      element("span", { className }, state),
    );
    this.#cards.get(backend)?.replaceChildren(head, element("small", {}, detail));
  }
}
