import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { LACKS_CHROMIUM, launch } from "./support/chromium.js";

const SERVE = fileURLToPath(new URL("../demo/serve.js", import.meta.url));

async function startServer(t) {
  const server = spawn(process.execPath, [SERVE, "--port", "0"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  t.after(() => server.kill());
  for await (const line of createInterface(server.stdout)) return line.match(/http:\S+/)[0];
  throw new Error("the server printed no address");
}

test("the demo checks accuracy, charts a speed and stops", { skip: LACKS_CHROMIUM }, async (t) => {
  const address = await startServer(t);
  const browser = await launch({ webgpu: false });
  t.after(() => browser.close());
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => {
    if (!request.url().startsWith(address)) faults.push(`a request for ${request.url()}`);
  });

  await page.goto(address);
  await page.getByText("Ready.").waitFor();
  assert.match(await page.locator("#backends").innerText(), /WebAssembly\s+Available/);

  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page
    .getByText(/\d GB\/s/)
    .first()
    .waitFor();
  await page.getByRole("button", { name: "Stop" }).click();
  assert.equal(await page.getByRole("status").innerText(), "Stopped.");

  const count = (selector) => page.locator(`#accuracy tbody ${selector}`).count();
  assert.equal(await count("td:nth-of-type(3) .good"), await count("tr"), "WebAssembly passes");
  assert.equal(await count("td:not(:last-child) .bad"), 0, "no back end fails");
  assert.ok((await count("td:last-child .bad")) > 0, "the textbook formula fails");
  assert.deepEqual(faults, []);
});
