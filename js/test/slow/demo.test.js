// Whole runs of the demo on WebGPU, which take a minute on a software adapter.
import assert from "node:assert/strict";
import { test } from "node:test";
import { LACKS_CHROMIUM } from "../support/chromium.js";
import { openDemo, withoutWebGl } from "../support/demo.js";

const options = { skip: LACKS_CHROMIUM, timeout: 600_000 };

test("the demo finishes on every back end, with one scale for all bars", options, async (t) => {
  const { page, button, status, count, review } = await openDemo(t, { webgpu: true });
  await button.click();
  await status.getByText("Finished").waitFor();
  assert.match(await status.innerText(), /results are within the tolerance\.$/);
  assert.equal(await count("td:not(.textbook) .good"), await count("td:not(.textbook)"));
  assert.equal(await count(".webgpu .bar:visible"), await count(".chart.webgpu li"));

  const bars = await page.locator(".chart li:has(.bar:visible)").evaluateAll((items) =>
    items.map((item) => ({
      rate: parseFloat(item.querySelector(".result").textContent),
      share: item.querySelector(".bar").offsetWidth / item.querySelector(".track").offsetWidth,
    })),
  );
  const most = Math.max(...bars.map(({ rate }) => rate));
  for (const { rate, share } of bars) assert.ok(Math.abs(share - rate / most) < 0.02);
  await review("finished");
});

test("a copy on a device that is lost meanwhile gets no speed", options, async (t) => {
  function loseDeviceAtCopy() {
    const { createShaderModule } = GPUDevice.prototype;
    GPUDevice.prototype.createShaderModule = function (descriptor) {
      if (descriptor.code.includes("destination[i] = source[i]")) this.destroy();
      return createShaderModule.call(this, descriptor);
    };
  }
  const inWorkers = [loseDeviceAtCopy, withoutWebGl];
  const { page, button, status, review } = await openDemo(t, { webgpu: true, inWorkers });
  await button.click();
  await status.getByText("Finished").waitFor();
  assert.match(await status.innerText(), /within the tolerance\. WebGPU stopped working/);
  assert.equal(await page.locator(".webgpu .copy .result").innerText(), "not run");
  await review("lost-at-the-copy");
});
