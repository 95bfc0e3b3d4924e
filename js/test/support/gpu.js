// GPUBuffers of the test's own, filled and read without normkit.
export const Usage = { mapRead: 1, copySrc: 4, copyDst: 8, storage: 128 };

export function bufferWith(device, data, usage = Usage.storage | Usage.copySrc) {
  const size = Math.ceil(data.byteLength / 4) * 4;
  const buffer = device.createBuffer({ size, usage, mappedAtCreation: true });
  new data.constructor(buffer.getMappedRange()).set(data);
  buffer.unmap();
  return buffer;
}

/** The same layout, over a copy of all of `data`. */
export function onGpu(device, { data, dtype = "float32", ...layout }) {
  return { buffer: bufferWith(device, data), dtype, ...layout };
}

export async function readBuffer(device, buffer, Type = Float32Array) {
  const staging = device.createBuffer({ size: buffer.size, usage: Usage.mapRead | Usage.copyDst });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, staging, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(Usage.mapRead);
  const data = new Type(staging.getMappedRange().slice(0));
  staging.destroy();
  return data;
}

/** The same layout, over a copy of the whole buffer. */
export async function onCpu(device, { buffer, dtype, shape, strides, byteOffset }) {
  const data = await readBuffer(device, buffer, dtype === "float32" ? Float32Array : Uint16Array);
  return { data, dtype, shape, strides, byteOffset };
}
