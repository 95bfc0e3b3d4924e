import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { checksFor } from "../checks/index.js";
import { LACKS_CHROMIUM } from "./chromium.js";
import { openPage } from "./page.js";

/** Runs in the page. */
const start = async (target) => (await import("/test/support/in-page.js")).start(target);

/** Runs the common checks in a headless Chromium. */
export function testInChromium(target) {
  describe(`${target.backend} in Chromium`, () => {
    let opened, run;
    before(async () => {
      if (LACKS_CHROMIUM) return;
      opened = await openPage({ webgpu: target.backend === "webgpu" });
      run = await opened.page.evaluateHandle(start, target);
    });
    after(() => opened?.close());

    for (const name of checksFor(target).keys()) {
      test(name, { skip: LACKS_CHROMIUM, timeout: 300_000 }, async (t) => {
        let isStuck = true;
        // Or every later check would wait its full time too.
        t.after(() => isStuck && opened.page.close());
        await run.evaluate((check, name) => check(name), name).finally(() => (isStuck = false));
        assert.deepEqual(opened.complaints.splice(0), []);
      });
    }
  });
}
