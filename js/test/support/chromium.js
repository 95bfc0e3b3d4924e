import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

/** One on PATH, or else Playwright's. */
export const CHROMIUM = [
  ...(process.env.PATH ?? "").split(delimiter).flatMap((at) => NAMES.map((name) => join(at, name))),
  chromium.executablePath(),
].find((path) => existsSync(path));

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
