// What a recorded WebGPU call keeps between calls, and calls in the caller's compute pass.
import { init } from "normkit";
import { equal, rejects } from "../support/assert.js";
import { onCpu, onGpu } from "../support/gpu.js";
import { close } from "../support/judge.js";
import { lpNormalized } from "../support/reference.js";
import { spy } from "../support/spy.js";
import { sample } from "../support/tensors.js";

export default function recording(test, { backend }) {
  if (backend !== "webgpu") return;

  test("calls join a pass in order, and a repeated one creates nothing", async ({ nk }) => {
    const { device } = nk;
    const sources = [0, 1, 2].map((phase) => sample([3, 8], phase));
    const [xs, ys] = [0, 1].map(() => sources.map((each) => onGpu(device, each)));
    const prepared = nk.prepare("lpNormalize", ys[0], { p: 1, out: ys[0] });
    const kernel = await nk.getKernel("ai.onnx.LpNormalization");
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    const record = async () => {
      for (const [i, x] of xs.entries()) await nk.lpNormalize(x, { out: ys[i], pass });
      prepared(ys[0], { pass });
      await kernel({ input: ys[1] }, { attrs: { p: 1 }, outputs: { output: ys[1] }, pass });
    };
    await record();
    const made = [];
    const undo = ["createBuffer", "createBindGroup", "createCommandEncoder"].map((method) =>
      spy(device, method, () => made.push(method)),
    );
    await record().finally(() => undo.forEach((each) => each()));
    equal(made, [], "what was made");
    await rejects(nk.lpNormalize(xs[0], { pass, axis: 2 }), "invalid_value", /axis/);
    await rejects(nk.lpNormalize(xs[0], { pass, encoder }), "invalid_value", /only one may be$/);
    await rejects(nk.lpNormalize(xs[0], { pass: encoder }), "invalid_type", /PassEncoder$/);
    pass.end();
    device.queue.submit([encoder.finish()]);
    for (const [i, p] of [1, 1, 2].entries()) {
      close(backend, await onCpu(device, ys[i]), lpNormalized(sources[i], { p }));
    }
  });

  test("recorded calls outlive their plans and their scratch memory", async ({
    nk: { device },
  }) => {
    const nk = await init({ device });
    // Groups this long are summed in pieces, through scratch memory that the second outgrows.
    const sources = [sample([1, 70_000]), sample([6, 70_000]), sample([1, 70_000], 1)];
    const [x, wide] = sources.map((each) => onGpu(device, each));
    const outs = sources.map((each) => onGpu(device, each));
    await nk.lpNormalize(x, { out: outs[2] });
    const encoder = device.createCommandEncoder();
    await nk.lpNormalize(x, { out: outs[0], encoder });
    await nk.lpNormalize(wide, { out: outs[1] });
    await nk.lpNormalize(x, { out: outs[2] });
    const small = onGpu(device, sample([1, 4]));
    for (let i = 1; i < 200; i++) await nk.lpNormalize(small, { eps: i, out: small, encoder });
    device.queue.submit([encoder.finish()]);
    for (const i of [0, 2]) close(backend, await onCpu(device, outs[i]), lpNormalized(sources[0]));
    nk.dispose();
  });
}
