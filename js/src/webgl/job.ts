// The textures, draws and read-backs of one call.
import { fail } from "../errors.js";
import type { Device } from "./device.js";
import type { ProgramName } from "./programs.js";

const TEXEL_BYTES = 16;

/** Timers are too coarse for a call that takes less than this. */
const EAGER_MILLISECONDS = 4;

/**
 * A list of texels, in rows as wide as the device allows. It holds the bits of floats as integers,
 * since a device may read a subnormal float as zero.
 */
export interface Texture {
  readonly handle: WebGLTexture;
  readonly width: number;
  readonly height: number;
}

/** By their names in the shader. */
export type Uniforms = Record<string, number | readonly number[] | Texture | undefined>;

function nextTask(): Promise<unknown> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = resolve;
    port2.postMessage(0);
  }).finally(() => {
    port1.close();
  });
}

export class Job {
  readonly #device: Device;
  readonly #gl: WebGL2RenderingContext;
  readonly #operation: string;
  readonly #textures: WebGLTexture[] = [];
  readonly #buffers: WebGLBuffer[] = [];

  constructor(device: Device, operation: string) {
    this.#device = device;
    this.#gl = device.gl;
    this.#operation = operation;
  }

  /** One element to a texel. `name` is for the message if there are too many. */
  upload(name: string, floats: Float32Array): Texture {
    const gl = this.#gl;
    const data = new Uint32Array(floats.buffer, floats.byteOffset, floats.length);
    const texture = this.#create(name, gl.R32UI, data.length);
    const format = [gl.RED_INTEGER, gl.UNSIGNED_INT] as const;
    const { width } = texture;
    const rows = Math.floor(data.length / width);
    const rest = data.length % width;
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, width, rows, ...format, data, 0);
    if (rest > 0) {
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, rows, rest, 1, ...format, data, rows * width);
    }
    return texture;
  }

  /** Runs a program for each texel of a new texture. */
  draw(name: ProgramName, texels: number, values: Uniforms): Texture {
    const gl = this.#gl;
    const target = this.#create("a result", gl.RGBA32UI, texels);
    const { handle, uniforms } = this.#device.program(name);
    gl.useProgram(handle);
    let unit = 0;
    for (const { name, type, location } of uniforms) {
      const value = values[name];
      if (value === undefined) continue;
      if (typeof value === "object" && "handle" in value) {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.bindTexture(gl.TEXTURE_2D, value.handle);
        gl.bindSampler(unit, null);
        gl.uniform1i(location, unit++);
        continue;
      }
      const list = [value].flat();
      if (type === gl.INT) gl.uniform1iv(location, list);
      else if (type === gl.INT_VEC4) gl.uniform4iv(location, list);
      else if (type === gl.FLOAT) gl.uniform1fv(location, list);
      else gl.uniform2fv(location, list);
    }
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, target.handle, 0);
    gl.viewport(0, 0, target.width, target.height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    return target;
  }

  /** Draws `count` elements, four to a texel. What it returns gives them once `finish` has resolved. */
  compute(name: ProgramName, count: number, values: Uniforms): () => Float32Array {
    const gl = this.#gl;
    const { width, height } = this.draw(name, Math.ceil(count / 4), values);
    const buffer = gl.createBuffer();
    this.#buffers.push(buffer);
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
    gl.bufferData(gl.PIXEL_PACK_BUFFER, width * height * TEXEL_BYTES, gl.STREAM_READ);
    gl.readPixels(0, 0, width, height, gl.RGBA_INTEGER, gl.UNSIGNED_INT, 0);
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, null);
    return () => {
      const elements = new Float32Array(count);
      gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
      gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, 0, elements);
      gl.bindBuffer(gl.PIXEL_PACK_BUFFER, null);
      return elements;
    };
  }

  /** Queues what `record` draws, and leaves nothing of it bound. */
  submit<T>(record: () => T): T {
    const gl = this.#gl;
    this.#device.prepare();
    try {
      return record();
    } finally {
      // Deleting a texture detaches it only from a framebuffer that is bound.
      for (const texture of this.#textures) gl.deleteTexture(texture);
      gl.bindFramebuffer(gl.FRAMEBUFFER, null);
      gl.bindVertexArray(null);
      this.#device.requireSuccess(this.#operation);
    }
  }

  /** Waits for the GPU without blocking the thread. */
  async finish(): Promise<void> {
    const gl = this.#gl;
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    const patience = performance.now() + EAGER_MILLISECONDS;
    while (fence && !this.#device.isLost && gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED) {
      await (performance.now() < patience ? nextTask() : new Promise((wake) => setTimeout(wake)));
    }
    this.#device.requireAlive(this.#operation);
    gl.deleteSync(fence);
  }

  release(): void {
    if (this.#device.isLost) return;
    for (const buffer of this.#buffers) this.#gl.deleteBuffer(buffer);
  }

  #create(name: string, format: GLenum, texels: number): Texture {
    const gl = this.#gl;
    const { side } = this.#device;
    if (texels > side * side) {
      fail(
        "invalid_value",
        this.#operation,
        `${name} needs ${String(texels)} texels, but this WebGL context's MAX_TEXTURE_SIZE and ` +
          `MAX_VIEWPORT_DIMS allow only ${String(side)} by ${String(side)}`,
      );
    }
    const handle = gl.createTexture();
    const width = Math.min(texels, side);
    const height = Math.ceil(texels / side);
    this.#textures.push(handle);
    gl.bindTexture(gl.TEXTURE_2D, handle);
    gl.texStorage2D(gl.TEXTURE_2D, 1, format, width, height);
    // An integer texture that would be filtered reads as zeros.
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    return { handle, width, height };
  }
}
