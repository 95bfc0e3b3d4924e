// A context, and what is kept on it between calls.
import { fail } from "../errors.js";
import { compile, type Program, type ProgramName } from "./programs.js";

export class Device {
  readonly gl: WebGL2RenderingContext;
  /** The most texels along either side of a texture that can be drawn into: a power of two. */
  readonly side: number;
  readonly #programs = new Map<ProgramName, Program>();
  readonly #framebuffer: WebGLFramebuffer;
  readonly #vertices: WebGLVertexArrayObject;
  /** A context may be restored, but comes back without these objects. */
  #wasLost = false;
  readonly #noteLoss = (): void => {
    this.#wasLost = true;
  };

  constructor(gl: WebGL2RenderingContext) {
    this.gl = gl;
    const limit = Math.min(
      gl.getParameter(gl.MAX_TEXTURE_SIZE) as number,
      ...(gl.getParameter(gl.MAX_VIEWPORT_DIMS) as Int32Array),
    );
    this.side = 1 << (31 - Math.clz32(limit));
    this.#framebuffer = gl.createFramebuffer();
    this.#vertices = gl.createVertexArray();
    gl.canvas.addEventListener("webglcontextlost", this.#noteLoss);
  }

  get isLost(): boolean {
    return this.#wasLost || this.gl.isContextLost();
  }

  requireAlive(operation: string): void {
    if (this.isLost) fail("device_failure", operation, "the WebGL context is lost");
  }

  /** Reports what has gone wrong since `prepare`. */
  requireSuccess(operation: string): void {
    const errors = this.#takeErrors();
    this.requireAlive(operation);
    if (errors.includes(this.gl.OUT_OF_MEMORY)) {
      fail("out_of_memory", operation, "out of memory on the WebGL context");
    }
    if (errors.length > 0)
      fail("device_failure", operation, `WebGL reported error ${errors.join()}`);
  }

  program(name: ProgramName): Program {
    const program = this.#programs.get(name) ?? compile(this.gl, name, 31 - Math.clz32(this.side));
    this.#programs.set(name, program);
    return program;
  }

  /** Sets all the state that a call depends on, as the context's owner may have changed any. */
  prepare(): void {
    const { gl } = this;
    if (gl.getParameter(gl.TRANSFORM_FEEDBACK_ACTIVE)) gl.pauseTransformFeedback();
    this.#takeErrors();
    // The framebuffer has no depth, stencil or samples, so their tests do nothing.
    for (const feature of [
      gl.BLEND,
      gl.CULL_FACE,
      gl.DITHER,
      gl.RASTERIZER_DISCARD,
      gl.SCISSOR_TEST,
    ]) {
      gl.disable(feature);
    }
    for (const parameter of [
      gl.PACK_ROW_LENGTH,
      gl.PACK_SKIP_PIXELS,
      gl.PACK_SKIP_ROWS,
      gl.UNPACK_ROW_LENGTH,
      gl.UNPACK_SKIP_PIXELS,
      gl.UNPACK_SKIP_ROWS,
      gl.UNPACK_FLIP_Y_WEBGL,
      gl.UNPACK_PREMULTIPLY_ALPHA_WEBGL,
    ]) {
      gl.pixelStorei(parameter, 0);
    }
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 4);
    gl.colorMask(true, true, true, true);
    gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, null);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#framebuffer);
    gl.bindVertexArray(this.#vertices);
  }

  dispose(): void {
    const { gl } = this;
    gl.canvas.removeEventListener("webglcontextlost", this.#noteLoss);
    if (this.isLost) return;
    // A program in use would outlive its deletion.
    gl.useProgram(null);
    for (const { handle } of this.#programs.values()) gl.deleteProgram(handle);
    gl.deleteFramebuffer(this.#framebuffer);
    gl.deleteVertexArray(this.#vertices);
  }

  #takeErrors(): GLenum[] {
    const errors: GLenum[] = [];
    // There is one flag for each kind of error.
    for (let error; (error = this.gl.getError()) !== 0 && !errors.includes(error);)
      errors.push(error);
    return errors;
  }
}
