// The demo page, as ./dev web serves it.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { launch } from "./chromium.js";

export const SERVE = fileURLToPath(new URL("../../demo/serve.js", import.meta.url));
const SCREENSHOTS = fileURLToPath(new URL("../../../.dev/screenshots/", import.meta.url));

export async function startServer(t) {
  const server = spawn(process.execPath, [SERVE, "--port", "0"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  t.after(() => server.kill());
  const stop = () => server.kill() && once(server, "exit");
  for await (const line of createInterface(server.stdout)) {
    return { address: line.match(/http:\S+/)[0], stop };
  }
  throw new Error("the server printed no address");
}

/**
 * `inWorkers` are functions that each worker runs first. The page's clock stands still, so that it
 * gives no back end up however busy the machine is.
 */
export async function openDemo(t, { webgpu = false, inWorkers = [], ...options }) {
  const server = await startServer(t);
  const browser = await launch({ webgpu });
  t.after(() => browser.close());
  const page = await browser.newPage(options);
  page.setDefaultTimeout(280_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => {
    if (!request.url().includes(server.address)) faults.push(`a request for ${request.url()}`);
  });
  await page.route("**/worker.js", async (route) => {
    const script = await (await route.fetch()).text();
    const body = [...inWorkers.map((each) => `(${each})();`), script].join("\n");
    await route.fulfill({ body, contentType: "text/javascript" });
  });
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
  await page.goto(server.address);
  return {
    page,
    server,
    button: page.getByRole("button"),
    status: page.getByRole("status"),
    count: (selector) => page.locator(selector).count(),
    card: (title) => page.locator("#backends li", { hasText: title }).first(),
    /** Fails on any fault so far, and leaves a picture in .dev/screenshots. */
    async review(name) {
      await page.screenshot({ path: `${SCREENSHOTS}${name}.png`, fullPage: true });
      assert.deepEqual(faults, []);
      assert.deepEqual(await page.evaluate(findOverflows), [], "text leaves its box");
    },
  };
}

function findOverflows() {
  const boxes = "html, th, td, .split, .cards > *, .controls, button";
  return [...document.querySelectorAll(boxes)]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => `${box.tagName}: ${box.textContent.slice(0, 40)}`);
}

export function withoutWebGpu() {
  Object.defineProperty(navigator, "gpu", { value: undefined });
}

export function withoutWebGl() {
  OffscreenCanvas.prototype.getContext = () => null;
}
