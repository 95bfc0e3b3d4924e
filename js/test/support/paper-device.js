// A GPUDevice that runs nothing, and throws when it is asked for more than its limits allow.
import assert from "node:assert/strict";

export const DEFAULT_LIMITS = {
  maxStorageBufferBindingSize: 2 ** 27,
  maxBufferSize: 2 ** 28,
  maxComputeInvocationsPerWorkgroup: 256,
  maxComputeWorkgroupSizeX: 256,
  maxComputeWorkgroupsPerDimension: 65535,
  maxStorageBuffersPerShaderStage: 8,
  maxComputeWorkgroupStorageSize: 16384,
  maxBindingsPerBindGroup: 1000,
  maxUniformBufferBindingSize: 65536,
  minStorageBufferOffsetAlignment: 256,
  minUniformBufferOffsetAlignment: 256,
};

/** A product or quotient of numbers and of the shader's constants. */
function evaluate(expression, code) {
  const valueOf = (word) =>
    parseInt(/^\d/.test(word) ? word : code.match(`const ${word} = (\\d+)u;`)[1]);
  const [first, ...rest] = expression.split(" ");
  let value = valueOf(first);
  for (let i = 0; i < rest.length; i += 2) {
    assert.match(rest[i], /^[*/]$/);
    value = rest[i] === "*" ? value * valueOf(rest[i + 1]) : value / valueOf(rest[i + 1]);
  }
  return value;
}

function bytesOf(type, code) {
  const array = /^array<(.+), (.+)>$/.exec(type);
  if (array) return bytesOf(array[1], code) * evaluate(array[2], code);
  return { u32: 4, "atomic<u32>": 4, "vec2<f32>": 8 }[type] ?? assert.fail(`no size for ${type}`);
}

/** As WebGPU counts it. */
function workgroupBytesOf(code) {
  return code
    .split("var<workgroup>")
    .slice(1)
    .map((rest) => bytesOf(/^ \w+: ([^;]+);/.exec(rest)[1], code))
    .reduce((total, bytes) => total + Math.ceil(bytes / 16) * 16, 0);
}

function createBuffer({ size, usage }) {
  const getMappedRange = () => new ArrayBuffer(size);
  return { size, usage, getMappedRange, async mapAsync() {}, unmap() {}, destroy() {} };
}

/** `shaders` gets each one's number of invocations. */
export function paperDevice(limits, features = [], adapterInfo = {}) {
  const within = (name, used) =>
    assert.ok(used <= limits[name], `${used} is asked for, but ${name} is ${limits[name]}`);
  const shaders = [];
  const pass = {
    setPipeline() {},
    setBindGroup() {},
    dispatchWorkgroups: (...counts) =>
      within("maxComputeWorkgroupsPerDimension", Math.max(...counts)),
    end() {},
  };
  return {
    shaders,
    limits,
    adapterInfo,
    features: new Set(features),
    lost: new Promise(() => {}),
    queue: { submit() {} },
    pushErrorScope() {},
    popErrorScope: async () => null,
    createCommandEncoder: () => ({
      beginComputePass: () => pass,
      copyBufferToBuffer() {},
      finish() {},
    }),
    createBuffer(descriptor) {
      within("maxBufferSize", descriptor.size);
      return createBuffer(descriptor);
    },
    createBindGroupLayout({ entries }) {
      const types = entries.map(({ buffer }) => buffer.type);
      within("maxBindingsPerBindGroup", types.length);
      within("maxStorageBuffersPerShaderStage", types.filter((type) => type !== "uniform").length);
      return types;
    },
    createPipelineLayout() {},
    createShaderModule: ({ code }) => code,
    createComputePipeline({ compute: { module: code } }) {
      const invocations = evaluate(/@workgroup_size\((.+?)\)/.exec(code)[1], code);
      within("maxComputeInvocationsPerWorkgroup", invocations);
      within("maxComputeWorkgroupSizeX", invocations);
      within("maxComputeWorkgroupStorageSize", workgroupBytesOf(code));
      assert.ok(features.includes("subgroups") || !code.includes("subgroupShuffle"));
      shaders.push({ invocations });
    },
    createBindGroup({ layout, entries }) {
      for (const { binding, resource } of entries) {
        const kind = layout[binding] === "uniform" ? "Uniform" : "Storage";
        within(`max${kind}BufferBindingSize`, resource.size);
        assert.equal(resource.offset % limits[`min${kind}BufferOffsetAlignment`], 0);
        assert.equal(resource.size % 4, 0);
        assert.ok(resource.offset + resource.size <= resource.buffer.size);
      }
      return { entries };
    },
  };
}
