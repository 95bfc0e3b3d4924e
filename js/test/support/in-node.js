import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { init } from "normkit";
import { checksFor } from "../checks/index.js";
import { readCases } from "./cases.js";
import { lacks, requestDevice } from "./dawn.js";

/** Runs the common checks in this process: for WebGPU, on a device of Dawn's with `features`. */
export async function testInNode(title, target, features = []) {
  const usesDawn = target.backend === "webgpu";
  const skip = usesDawn && (await lacks(features));
  describe(title, () => {
    let given, device;
    const complaints = [];
    before(async () => {
      if (skip) return;
      device = usesDawn ? await requestDevice(features) : undefined;
      device?.addEventListener("uncapturederror", ({ error }) => complaints.push(error.message));
      const nk = await init({ backend: target.backend, device });
      given = { nk, cases: readCases(), requestDevice };
    });
    after(() => device?.destroy());

    for (const [name, check] of checksFor(target)) {
      test(name, { skip, timeout: 300_000 }, async () => {
        await check(given);
        assert.deepEqual(complaints.splice(0), []);
      });
    }
  });
}
