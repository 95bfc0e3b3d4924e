import type { Core } from "../core.js";
import { fail } from "../errors.js";
import type { Executor } from "../executor.js";

export function openWebGl(core: Core, given: WebGL2RenderingContext | undefined): Executor {
  fail("unavailable", "init", `${String(core)}${String(given)}`);
}
