// Gives Node the WebGPU globals of a browser.

/** Dawn withholds shader-f16 on NVIDIA's Vulkan driver, and the peer needs it for float16. */
const DAWN_OPTIONS = ["enable-dawn-features=vulkan_enable_f16_on_nvidia"];

/** The peer's heap is a SharedArrayBuffer, which Dawn's `writeBuffer` refuses. */
export function acceptSharedMemory(queue: GPUQueue): void {
  const write = queue.writeBuffer.bind(queue);
  queue.writeBuffer = (buffer, offset, data, start = 0, size) => {
    const end = size === undefined ? undefined : start + size;
    const isShared = (ArrayBuffer.isView(data) ? data.buffer : data) instanceof SharedArrayBuffer;
    const elements = ArrayBuffer.isView(data) ? (data as Uint8Array) : new Uint8Array(data);
    write(buffer, offset, isShared ? elements.slice(start, end) : elements.subarray(start, end));
  };
}

export async function installDawn(): Promise<void> {
  const { create, globals } = await import("webgpu");
  Object.assign(globalThis, globals);
  const navigator = { gpu: create(DAWN_OPTIONS), userAgent: "Node.js" };
  Object.defineProperty(globalThis, "navigator", { value: navigator });
}
