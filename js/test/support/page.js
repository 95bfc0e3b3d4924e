import { fileURLToPath } from "node:url";
import { CASE_FILE } from "./cases.js";
import { launch } from "./chromium.js";
import { serve } from "./server.js";

/** Where the judge's import leads in a browser. It lies outside the folder that is served. */
const TOLERANCES = "/python/normkit/bench/oracle/tolerances.json";

/** Serves js/, with what its tests need from outside it. */
export function servePackage(handlers = {}) {
  const root = fileURLToPath(new URL("../..", import.meta.url));
  const files = { "/cases.json": CASE_FILE, [TOLERANCES]: `${root}..${TOLERANCES}` };
  return serve(root, { ...files, ...handlers });
}

/** A page that can import normkit. `complaints` gathers its uncaught errors and its warnings. */
export async function openPage(options) {
  const browser = await launch(options);
  const server = await servePackage();
  const close = async () => {
    server.close();
    await browser.close();
  };
  try {
    const page = await browser.newPage();
    const complaints = [];
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (message) => complaints.push(message.text()));
    await page.goto(`${server.url}/test/support/page.html`);
    return { page, complaints, close };
  } catch (error) {
    await close();
    throw error;
  }
}
