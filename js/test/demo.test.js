// slow/demo.test.js has the whole runs on WebGPU.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { describe, test } from "node:test";
import { LACKS_CHROMIUM } from "./support/chromium.js";
import { openDemo, SERVE, startServer, withoutWebGl, withoutWebGpu } from "./support/demo.js";

const HARD_CASES = 9;
const node = (...parameters) =>
  spawnSync(process.execPath, parameters, {
    cwd: new URL("..", import.meta.url),
    encoding: "utf8",
  });

describe("the demo's server", () => {
  test("has help, and explains a port that is bad or busy", async (t) => {
    const { port } = new URL((await startServer(t)).address);
    for (const [option, status, message] of [
      ["--help", 0, /usage: \.\/dev web/],
      ["--prot", 1, /'--prot'.*usage/s],
      ["--port=70000", 1, /must be a number from 0 to 65535/],
      [`--port=${port}`, 1, /^demo: port \d+ is in use; choose another with --port/],
    ]) {
      const finished = node(SERVE, option);
      assert.match(finished.stdout + finished.stderr, message);
      assert.equal(finished.status, status);
    }
  });
});

describe("the demo", () => {
  const options = { skip: LACKS_CHROMIUM, timeout: 300_000 };

  test("on a phone introduces the library, runs, and keeps its results", options, async (t) => {
    function stallAfterFirstTiming() {
      addEventListener("message", (event) => {
        if (event.data.kind === "speed" && event.data.number > 0) event.stopImmediatePropagation();
      });
    }
    const { page, server, button, status, count, card, review } = await openDemo(t, {
      inWorkers: [withoutWebGpu, withoutWebGl, stallAfterFirstTiming],
      viewport: { width: 360, height: 740 },
    });
    await status.getByText("Ready.").waitFor();
    assert.match(await card("WebGPU").innerText(), /Not available.*Try a current Chrome/s);
    assert.match(await card("WebGL2").innerText(), /Not available.*hardware acceleration/s);
    assert.match(await card("WebAssembly").innerText(), /Available/);
    assert.match(await page.locator("#install").innerText(), /npm install \S+-\d[\d.]+tgz$/);
    const example = await page.locator("#example").innerText();
    assert.match(node("--input-type=module", "--eval", example).stdout, /0\.6\d*, 0\.8/);
    for (const link of await page.getByRole("link").all()) {
      const response = await fetch(server.address + (await link.getAttribute("href")));
      assert.match(await response.text(), /^# /);
    }

    await button.dblclick();
    await page.locator(".wasm .result", { hasText: "GB/s" }).first().waitFor();
    await button.getByText("Stop").click();
    assert.equal(await status.innerText(), "Stopped.");
    assert.equal(await count("td.wasm .good"), HARD_CASES);
    assert.equal(await count(".bad:not(:empty)"), 0, "nothing is marked as a failure");
    const crosses = await page.locator("td:has(.notice)").allInnerTexts();
    assert.ok(crosses.length > 0, "the textbook formula fails");
    for (const text of crosses) assert.match(text, /^Textbook, not normkit\s.*✗$/);
    await review("phone");

    await server.stop();
    const results = await count(".result");
    await button.click();
    assert.ok((await count(".result")) >= results, "results were erased");
    await page
      .locator("td.wasm .good:not(.earlier)")
      .nth(HARD_CASES - 1)
      .waitFor();
    await button.getByText("Stop").click();

    await page.addStyleTag({ content: "html { font-size: 200% }" });
    await review("phone-large-text");
    await page.setViewportSize({ width: 1024, height: 768 });
    await page.emulateMedia({ forcedColors: "active" });
    await review("large-text-high-contrast");
    const colours = await page
      .locator(".wasm .bar")
      .first()
      .evaluate((bar) => [bar, bar.parentNode].map((box) => getComputedStyle(box).backgroundColor));
    assert.notEqual(...colours);
  });

  test("blames a lost device on no result, and finishes the others", options, async (t) => {
    function loseDeviceAtFirstNorm() {
      const { createShaderModule } = GPUDevice.prototype;
      let shaders = 0;
      GPUDevice.prototype.createShaderModule = function (descriptor) {
        // The first is that of init.
        if (++shaders === 2) this.destroy();
        return createShaderModule.call(this, descriptor);
      };
    }
    const { page, button, status, count, card, review } = await openDemo(t, {
      webgpu: true,
      inWorkers: [loseDeviceAtFirstNorm, withoutWebGl],
      colorScheme: "dark",
    });
    await button.press("Enter");
    await status.getByText("Finished").waitFor();
    assert.match(await status.innerText(), /within the tolerance\. WebGPU stopped working/);
    assert.match(await card("WebGPU").innerText(), /Lost.*Run again/s);
    const texts = (selector) => page.locator(selector).allInnerTexts();
    assert.deepEqual(new Set(await texts(".webgpu .result")), new Set(["not run"]));
    assert.equal(await count(".wasm .bar:visible"), await count(".chart.wasm li"));
    assert.equal(await count(".bad:not(:empty)"), 0);
    await review("lost-device");
  });

  test("finds the other back ends while one hangs, and then gives that up", options, async (t) => {
    function hangWebGpu() {
      const requestAdapter = () => new Promise(() => {});
      Object.defineProperty(navigator, "gpu", { value: { requestAdapter } });
    }
    const { page, status, card } = await openDemo(t, {
      inWorkers: [hangWebGpu, withoutWebGl],
    });
    await card("WebAssembly").getByText("Available").waitFor();
    await card("WebGL2").getByText("Not available").waitFor();
    assert.match(await card("WebGPU").innerText(), /Looking for it/);
    await page.clock.runFor(20_000);
    await status.getByText("Ready.").waitFor();
    assert.match(await card("WebGPU").innerText(), /No answer.*run again/s);
  });
});
