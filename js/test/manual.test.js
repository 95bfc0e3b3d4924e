// The JavaScript blocks of the manual, each run as written in a process of its own.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { describe, test } from "node:test";
import { lacks } from "./support/dawn.js";

const ROOT = new URL("../../", import.meta.url);
const DOCS = readdirSync(new URL("docs", ROOT)).filter((name) => name.endsWith(".md"));
const BLOCKS = ["README.md", "js/README.md", ...DOCS.map((name) => `docs/${name}`)].flatMap(
  (page) =>
    [...readFileSync(new URL(page, ROOT), "utf8").matchAll(/^ *```js\n(.*?)^ *```$/gms)].map(
      ([, code]) => ({ page, code }),
    ),
);

const PREAMBLE = `
  import assert from "node:assert/strict";
  import { float32, valuesOf } from "./test/support/tensors.js";
  const rounded = (tensor) => valuesOf(tensor).map((value) => Number(value.toFixed(3)));`;

/** `complete` gives a block what it takes for granted, and checks what it leaves. */
const EXAMPLES = {
  "the package's README": {
    page: "js/README.md",
    phrase: "LpNormalization",
    complete: (code) => `${code}
      assert.deepEqual(rounded(y), [-1, 1, -1, 1]);
      assert.deepEqual(rounded(output), [0.333, 0.667, 0.429, 0.571]);`,
  },
  "the first call": {
    page: "docs/javascript.md",
    phrase: "Math.random",
    complete: (code) => `${code}
      assert.deepEqual([y.shape, y.dtype], [[2, 768], "float32"]);
      assert.ok(Math.abs(Math.hypot(...y.data) ** 2 / y.data.length - 1) < 1e-3);`,
  },
  "a device in Node, which outlives garbage collection": {
    page: "docs/javascript.md",
    phrase: "// Use nk.",
    usesDawn: true,
    complete: (code) =>
      code.replace(
        "// Use nk.",
        `for (let i = 0; i < 5; i++) {
          gc();
          await new Promise((resolve) => setTimeout(resolve));
          assert.deepEqual(rounded(await nk.lpNormalize(float32([3, 4]))), [0.6, 0.8]);
        }`,
      ),
  },
  "a prepared call": {
    page: "docs/javascript.md",
    phrase: "nk.prepare(",
    complete: (code) => `
      import { init } from "normkit";
      const embedding = [3, 4];
      const query = new Float32Array(384).fill(2, 0, 4);
      ${code}
      assert.deepEqual(rounded(vector).filter(Boolean), [0.6, 0.8]);
      assert.deepEqual(rounded(y).filter(Boolean), [0.5, 0.5, 0.5, 0.5]);`,
  },
  "a norm's neighbours": {
    page: "docs/javascript.md",
    phrase: "quantize: {",
    complete: (code) => `
      import { init } from "normkit";
      const nk = await init();
      const [x, residual] = [float32([3, -4], [1, 2]), float32([1, 1], [1, 2])];
      const [gate, scale, shift] = [float32([1, 0]), float32([1]), float32([5])];
      const [cos, sin] = [float32([1, 0], [2, 1]), float32([0, 1], [2, 1])];
      const positions = { data: Int32Array.of(1), shape: [1] };
      const q = float32([1, -1], [1, 2]);
      ${code}
      assert.deepEqual([rounded(y), rounded(sum), rounded(q)], [[7, 3], [4, 1], [1, 1]]);
      assert.deepEqual([[...values.data], rounded(scales)], [[95, -127], [0.006]]);`,
  },
  "resident tensors": {
    page: "docs/javascript.md",
    phrase: "row(7)",
    complete: (code) => `
      import { init } from "normkit";
      const embeddings = new Float32Array(1000 * 384).fill(1);
      const replacement = new Float32Array(384).fill(3, 0, 1).fill(4, 383);
      ${code}
      assert.deepEqual(rounded({ data, shape: [384] }).filter(Boolean), [0.6, 0.8]);`,
  },
  "sharing the device and buffers of onnxruntime-web": {
    page: "docs/javascript.md",
    phrase: "fromGpuBuffer",
    usesDawn: true,
    complete: (code) => `
      import { init } from "normkit";
      import { encodeModel, loadRuntime, openDevice } from "./test/support/peer.js";
      import { spy } from "./test/support/spy.js";
      const ort = await loadRuntime("webgpu");
      const device = await openDevice(ort);
      const model = encodeModel({
        nodes: [{ type: "Neg", inputs: ["input"], outputs: ["embeddings"] }],
        ...{ opset: 17, like: { shape: [2, 2], dtype: "float32" }, constants: {} },
        ...{ inputs: ["input"], outputs: ["embeddings"] },
      });
      const feeds = { input: new ort.Tensor("float32", [3, 4, 5, 12], [2, 2]) };
      let copies = 0;
      const count = () => spy(GPUCommandEncoder.prototype, "copyBufferToBuffer", () => copies++);
      ${code.replace("const y =", "count();\n$&")}
      assert.equal(copies, 0);
      const data = await next.embeddings.getData();
      assert.deepEqual(rounded({ data, shape: [2, 2] }), [0.6, 0.8, 0.385, 0.923]);
      assert.ok(copies > 0);
      process.exit();`,
  },
  "recording on WebGPU": {
    page: "docs/javascript.md",
    phrase: "createCommandEncoder",
    usesDawn: true,
    complete: (code) => `
      import { init } from "normkit";
      import { requestDevice } from "./test/support/dawn.js";
      import { bufferWith } from "./test/support/gpu.js";
      const device = await requestDevice();
      const weights = new Float32Array(768).fill(3, 0, 1).fill(4, 767);
      const float16One = 0x3c00;
      const myBuffer = bufferWith(device, new Uint16Array(2 * 768).fill(float16One));
      ${code}
      const found = rounded({ data, shape: [2, 768], dtype: "float16" });
      assert.deepEqual(found.filter(Boolean), [0.6, 0.8, 0.6, 0.8]);
      device.destroy();`,
  },
  "an ONNX operator": {
    page: "docs/javascript.md",
    phrase: "getKernel(",
    complete: (code) => `
      const [x, scale] = [float32([1, 3], [1, 2]), float32([2, 5])];
      ${code}
      assert.deepEqual([rounded(Y), rounded(Mean)], [[-2, 5], [2]]);`,
  },
};

const isFor = (block, { page, phrase }) => block.page === page && block.code.includes(phrase);
const withoutDawn = await lacks([]);

describe("the manual", () => {
  test("has no JavaScript block without a test", () => {
    const examples = Object.values(EXAMPLES);
    assert.deepEqual(
      BLOCKS.filter((block) => !examples.some((example) => isFor(block, example))),
      [],
    );
  });

  for (const [name, example] of Object.entries(EXAMPLES)) {
    test(name, { skip: example.usesDawn && withoutDawn }, () => {
      const found = BLOCKS.filter((block) => isFor(block, example));
      assert.equal(found.length, 1);
      const program = `${PREAMBLE}\n${example.complete(found[0].code)}`;
      const { status, stderr } = spawnSync(
        process.execPath,
        // Optimizing the module of onnxruntime-web would take minutes, and hold up the exit.
        ["--liftoff-only", "--expose-gc", "--input-type=module", "--eval", program],
        { cwd: new URL("js", ROOT), encoding: "utf8", timeout: 60_000 },
      );
      assert.equal(status, 0, stderr);
    });
  }
});
