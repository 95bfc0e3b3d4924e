// 10,000 calls hold no more than the first few hundred did.
import { init } from "normkit";
import { equal, ok, rejects } from "../support/assert.js";
import { spy } from "../support/spy.js";
import { sample } from "../support/tensors.js";

const CALLS = 10_000;
const ROUND = 200;
const GL_OBJECTS = ["Texture", "Framebuffer", "Buffer", "Program", "Shader", "VertexArray"];

/** Makes ROUND calls at once, of all kinds, with options that no earlier round had. */
async function round(nk, number) {
  const kernel = await nk.getKernel("ai.onnx.LpNormalization");
  const [x, weight] = [sample([3, 8]), sample([8])];
  const calls = [
    (eps) => nk.layerNorm(x, { weight, eps, returnStats: true }),
    (eps) => nk.lpNormalize(x, { eps, out: sample([3, 8]) }),
    () => kernel({ input: x }),
    () => rejects(nk.layerNorm(x, { weight: sample([5]) }), "invalid_value", /weight/),
    async (eps) => {
      const y = await nk.lpNormalize(x, { eps, output: "resident" });
      y.destroy();
    },
  ];
  const call = (_, i) => calls[i % calls.length]((number * ROUND + i) * 1e-9);
  await Promise.all(Array.from({ length: ROUND }, call));
}

async function checkSteady(nk, live) {
  await round(nk, 0);
  await round(nk, 1);
  const before = { heap: nk.heapBytes, objects: live.size };
  for (let i = 0; i < CALLS / ROUND; i++) await round(nk, 2 + i);
  equal({ heap: nk.heapBytes, objects: live.size }, before, "what is held");
}

const CHECKS = {
  async wasm() {
    // A new heap, in which no earlier call has left room for a leak to hide.
    const nk = await init({ backend: "wasm" });
    ok(nk.heapBytes > 0, "there is no heap");
    await checkSteady(nk, new Set());
  },

  async webgpu({ nk: { device } }) {
    const live = new Set();
    const undo = spy(device, "createBuffer", (buffer) => {
      live.add(buffer);
      spy(buffer, "destroy", () => live.delete(buffer));
    });
    try {
      const nk = await init({ device });
      await checkSteady(nk, live);
      ok(live.size > 0, "no buffer was seen");
      nk.dispose();
      equal(live.size, 0, "the number of buffers after dispose");
    } finally {
      undo();
    }
  },

  async webgl() {
    const context = new OffscreenCanvas(1, 1).getContext("webgl2");
    const live = new Set();
    for (const kind of GL_OBJECTS) {
      spy(context, `create${kind}`, (object) => live.add(object));
      spy(context, `delete${kind}`, (_, object) => live.delete(object));
    }
    spy(context, "fenceSync", (object) => live.add(object));
    spy(context, "deleteSync", (_, object) => live.delete(object));
    const nk = await init({ context });
    await checkSteady(nk, live);
    ok(live.size > 0, "no object was seen");
    nk.dispose();
    equal(live.size, 0, "the number of objects after dispose");
  },
};

export default function leaks(test, { backend }) {
  test("10,000 calls leak neither heap nor GPU objects", CHECKS[backend]);
}
