import type { Core } from "../core.js";
import { fail } from "../errors.js";
import type { Executor } from "../executor.js";
import { WebGlExecutor } from "./executor.js";

function refuse(reason: string): never {
  fail("unavailable", "init", `webgl is unavailable: ${reason}`);
}

const OPTIONS: WebGLContextAttributes = {
  antialias: false,
  depth: false,
  powerPreference: "high-performance",
};

function createContext(): WebGL2RenderingContext {
  let gl: WebGL2RenderingContext | null = null;
  if ("OffscreenCanvas" in globalThis) gl = new OffscreenCanvas(1, 1).getContext("webgl2", OPTIONS);
  // Safari had OffscreenCanvas for a while before that had WebGL.
  if ("document" in globalThis)
    gl ??= document.createElement("canvas").getContext("webgl2", OPTIONS);
  return gl ?? refuse("no WebGL2 context could be created");
}

function nameOf(gl: WebGL2RenderingContext): string {
  const info = gl.getExtension("WEBGL_debug_renderer_info");
  return String(gl.getParameter(info?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER));
}

/** On the caller's context, or else on a new one. */
export function openWebGl(core: Core, given: WebGL2RenderingContext | undefined): Executor {
  const gl = given ?? createContext();
  if (gl.isContextLost()) fail("device_failure", "init", "the WebGL context is lost");
  return new WebGlExecutor(core, gl, nameOf(gl), given === undefined);
}
