import { existsSync } from "node:fs";
import { chromium } from "playwright-core";
import { findProgram } from "./programs.js";

/** One on PATH, or else Playwright's. */
export const CHROMIUM =
  findProgram("chromium", "chromium-browser", "google-chrome") ??
  [chromium.executablePath()].find(existsSync);

export const LACKS_CHROMIUM = CHROMIUM === undefined && "needs Chromium";

/** On Linux, WebGPU has an adapter only if `webgpu` is set: Chromium's own SwiftShader. */
export function launch({ webgpu }) {
  // Those that lead Dawn to lavapipe would hide SwiftShader.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^VK_/.test(name)),
  );
  const args = ["--disable-quic", ...(webgpu ? ["--enable-unsafe-webgpu"] : [])];
  return chromium.launch({ executablePath: CHROMIUM, args, env });
}
