// The shaders, and how they are put together.
import given from "./shaders/given.glsl";
import lrn from "./shaders/lrn.glsl";
import normalize from "./shaders/normalize.glsl";
import numbers from "./shaders/numbers.glsl";
import places from "./shaders/places.glsl";
import store from "./shaders/store.glsl";
import summarize from "./shaders/summarize.glsl";
import vertex from "./shaders/vertex.glsl";
import widen from "./shaders/widen.glsl";
import window from "./shaders/window.glsl";

/** No loop over elements is longer than this. */
export const FAN_IN = 16;

/** The core's largest rank, and a spare axis in either of its lists. */
const MAX_AXES = 18;

const SOURCES = {
  summarize: [summarize],
  given: [given],
  normalize: [normalize, store],
  widen: [window, widen],
  lrn: [window, lrn, store],
};

export type ProgramName = keyof typeof SOURCES;

export interface Program {
  readonly handle: WebGLProgram;
  readonly uniforms: readonly {
    readonly name: string;
    readonly type: GLenum;
    readonly location: WebGLUniformLocation | null;
  }[];
}

export function compile(gl: WebGL2RenderingContext, name: ProgramName, rowBits: number): Program {
  const header = [
    "#version 300 es",
    ...["float", "int", "usampler2D"].map((type) => `precision highp ${type};`),
    ...Object.entries({ FAN_IN, MAX_AXES, ROW_BITS: rowBits }).map(
      (constant) => `#define ${constant.join(" ")}`,
    ),
  ];
  const handle = gl.createProgram();
  let log = "";
  const attach = (stage: GLenum, ...sources: string[]): void => {
    const shader = gl.createShader(stage);
    if (shader === null) return;
    gl.shaderSource(shader, [...header, ...sources].join("\n"));
    gl.compileShader(shader);
    gl.attachShader(handle, shader);
    log += gl.getShaderInfoLog(shader) ?? "";
    gl.deleteShader(shader);
  };
  attach(gl.VERTEX_SHADER, vertex);
  attach(gl.FRAGMENT_SHADER, numbers, places, ...SOURCES[name]);
  gl.linkProgram(handle);
  if (gl.getProgramParameter(handle, gl.LINK_STATUS) !== true) {
    log += gl.getProgramInfoLog(handle) ?? "";
    gl.deleteProgram(handle);
    throw new Error(`WebGL could not compile the ${name} shader: ${log}`);
  }
  const length = gl.getProgramParameter(handle, gl.ACTIVE_UNIFORMS) as number;
  const uniforms = Array.from({ length }, (_, i) => gl.getActiveUniform(handle, i) ?? [])
    .flat()
    .map(({ name, type }) => ({
      name: name.replace("[0]", ""),
      type,
      location: gl.getUniformLocation(handle, name),
    }));
  return { handle, uniforms };
}
