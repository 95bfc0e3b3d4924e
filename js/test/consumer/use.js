/** What each kind of consumer does with the package. Values are in thousandths. */
export async function use({ init, getKernel }, backends) {
  const input = { data: Float32Array.of(3, 4), shape: [1, 2] };
  const rounded = ({ data }) => Array.from(data, (value) => Math.round(value * 1000));
  const kernel = await getKernel("ai.onnx.LpNormalization");
  const found = { kernel: rounded((await kernel({ input })).output) };
  for (const backend of backends) {
    found[backend] = rounded(await (await init({ backend })).lpNormalize(input));
  }
  return found;
}

export function askWorker(worker) {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(new Error(message ?? "the worker did not load"));
  });
}

export const IN_BROWSER = ["webgpu", "webgl", "wasm"];
