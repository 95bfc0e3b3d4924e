// A plain copy in WGSL: the speed of a shader that only reads and writes.
const WORKGROUP_SIZE = 256;
const MAX_WORKGROUPS = 65535;
export const QUAD_BYTES = 16;

const SOURCE = `
@group(0) @binding(0) var<storage, read> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> destination: array<vec4u>;

@compute @workgroup_size(${String(WORKGROUP_SIZE)})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
  let i = id.y * grid.x * ${String(WORKGROUP_SIZE)} + id.x;
  if (i < arrayLength(&source)) {
    destination[i] = source[i];
  }
}`;

const pipelines = new WeakMap<GPUDevice, GPUComputePipeline>();

export function recordCopy(
  device: GPUDevice,
  encoder: GPUCommandEncoder,
  source: GPUBuffer,
  destination: GPUBuffer,
): void {
  const pipeline =
    pipelines.get(device) ??
    device.createComputePipeline({
      layout: "auto",
      compute: { module: device.createShaderModule({ code: SOURCE }) },
    });
  pipelines.set(device, pipeline);
  const entries = [source, destination].map((buffer, binding) => ({
    binding,
    resource: { buffer },
  }));
  const workgroups = Math.ceil(source.size / QUAD_BYTES / WORKGROUP_SIZE);
  const rows = Math.ceil(workgroups / MAX_WORKGROUPS);
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(Math.ceil(workgroups / rows), rows);
  pass.end();
}
