// Playwright drives only its own build of Firefox, so here the page asks for its checks itself.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { checksFor } from "../checks/index.js";
import { servePackage } from "./page.js";
import { findProgram } from "./programs.js";

const FIREFOX = findProgram("firefox", "firefox-esr");
const XVFB = findProgram("Xvfb");
const TIMEOUT = 300_000;

const PREFERENCES = {
  // It can then reach only the tests' server, which has a numeric address.
  "network.dns.disabled": true,
  "network.proxy.type": 0,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "browser.aboutwelcome.enabled": false,
  "termsofuse.bypassNotification": true,
  "datareporting.policy.dataSubmissionEnabled": false,
  "dom.max_script_run_time": 0,
  "webgl.force-enabled": true,
};

/** On Linux its WebGL needs a display, if only Xvfb's. */
function needsXvfb({ backend }) {
  const { DISPLAY, WAYLAND_DISPLAY } = process.env;
  return backend === "webgl" && process.platform === "linux" && !DISPLAY && !WAYLAND_DISPLAY;
}

async function openDisplay() {
  const server = spawn(XVFB, ["-displayfd", "1", "-nolisten", "tcp"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  for await (const number of createInterface(server.stdout)) return { server, name: `:${number}` };
  throw new Error("Xvfb did not start");
}

async function openFirefox(target) {
  const events = new EventEmitter();
  const questions = on(events, "question");
  const server = await servePackage({
    "/next": async (request, response) => events.emit("question", await text(request), response),
  });
  const profile = mkdtempSync(join(tmpdir(), "normkit-firefox-"));
  const settings = Object.entries(PREFERENCES).map(
    ([name, value]) => `user_pref("${name}", ${value});`,
  );
  writeFileSync(join(profile, "user.js"), settings.join("\n"));
  const display = needsXvfb(target) ? await openDisplay() : undefined;
  const address = `${server.url}/test/support/page.html?${target.backend}`;
  const browser = spawn(FIREFOX, ["--headless", "--no-remote", "--profile", profile, address], {
    env: { ...process.env, HOME: profile, ...(display && { DISPLAY: display.name }) },
    stdio: "ignore",
  });
  const ended = once(browser, "exit");
  void ended.then(() => questions.throw(new Error("Firefox has ended")));

  let waiting;
  return {
    /** Gives the failure, or "". */
    async run(name) {
      waiting ??= (await questions.next()).value[1];
      waiting.end(name);
      const [failure, response] = (await questions.next()).value;
      waiting = response;
      return failure;
    },
    async close() {
      browser.kill();
      await ended;
      display?.server.kill();
      server.close();
      rmSync(profile, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}

/** Runs the common checks in a headless Firefox. */
export function testInFirefox(target) {
  const skip =
    (!FIREFOX && "needs Firefox") || (needsXvfb(target) && !XVFB && "needs a display or Xvfb");
  describe(`${target.backend} in Firefox`, () => {
    let firefox;
    before(async () => (firefox = skip ? undefined : await openFirefox(target)));
    after(() => firefox?.close());

    for (const name of checksFor(target).keys()) {
      test(name, { skip, timeout: TIMEOUT }, async (t) => {
        let isStuck = true;
        // Or every later check would wait its full time too.
        t.after(() => isStuck && firefox.close());
        assert.equal(await firefox.run(name).finally(() => (isStuck = false)), "");
      });
    }
  });
}
