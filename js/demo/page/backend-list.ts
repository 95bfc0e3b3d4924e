import type { Backend } from "normkit";
import { BACKEND_TITLES, BACKENDS } from "../catalog.js";
import type { Outcome, Problem } from "../tasks.js";
import { element } from "./dom.js";

const ACCELERATE =
  "Turn on hardware acceleration in the browser's settings, or update the graphics driver.";

function adviceFor(backend: Backend, { problem, cause }: Problem): string {
  if (cause === "lost") {
    return "The browser or the driver took the GPU away, so the remaining checks were not run. Run again to ask for it anew.";
  }
  if (cause === "silent") return "Close other busy tabs and run again, or reload the page.";
  if (backend === "wasm") return "Update the browser, and allow this page to run WebAssembly.";
  if (!problem.includes("navigator.gpu")) return ACCELERATE;
  return isSecureContext
    ? "Try a current Chrome, Edge, Safari or Firefox. On Linux, WebGPU may have to be turned on in the browser's flags."
    : "Open this page over HTTPS, or from localhost.";
}

function asSentence(message: string): string {
  const reason = message.replace(/^\w+: (\w+ is unavailable: )?/, "");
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

  show(backend: Backend, device: Outcome<string>): void {
    if ("value" in device) {
      const isSoftware = /software adapter|swiftshader|llvmpipe/i.test(device.value);
      const advice = isSoftware ? [`The CPU is standing in for a GPU, slowly. ${ACCELERATE}`] : [];
      this.#fill(backend, "good", "Available", device.value, ...advice);
      return;
    }
    const states = {
      lost: "Lost",
      silent: "No answer",
      unsupported: "Not available",
      failed: "Not available",
    };
    const advice = adviceFor(backend, device);
    this.#fill(backend, "notice", states[device.cause], asSentence(device.problem), advice);
  }

  #fill(backend: Backend, className: string, state: string, ...details: string[]): void {
    const title = element("h3", {}, BACKEND_TITLES[backend]);
    const head = element(
      "div",
      { className: "split" },
      title,
      element("span", { className }, state),
    );
    const lines = details.map((detail) => element("small", {}, detail));
    this.#cards.get(backend)?.replaceChildren(head, ...lines);
  }
}
