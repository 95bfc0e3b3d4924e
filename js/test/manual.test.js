import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { lacks } from "./support/dawn.js";

test("the manual's example for Node outlives garbage collection", { skip: await lacks([]) }, () => {
  const manual = readFileSync(new URL("../../docs/javascript.md", import.meta.url), "utf8");
  const [, example] = /```js\n([^`]*from "webgpu"[^`]*)```/.exec(manual);
  const use = `
    for (let i = 0; i < 5; i++) {
      gc();
      await new Promise((resolve) => setTimeout(resolve));
      await nk.lpNormalize({ data: Float32Array.of(3, 4), shape: [2] });
    }`;
  const { status, stderr } = spawnSync(
    process.execPath,
    ["--expose-gc", "--input-type=module", "--eval", example.replace("// Use nk.", use)],
    { cwd: new URL("..", import.meta.url), encoding: "utf8", timeout: 60_000 },
  );
  assert.ok(example.includes("// Use nk."));
  assert.equal(status, 0, stderr);
});
