// The tarball, installed into an empty project whose sources are in consumer/.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { LACKS_CHROMIUM, launch } from "./support/chromium.js";
import { serve } from "./support/server.js";

const inRepository = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));
const Y = [600, 800];
const ON_WASM = { kernel: Y, wasm: Y };
const ON_ALL = { ...ON_WASM, webgpu: Y, webgl: Y };

describe("the installed package", () => {
  let project;
  const installed = (path) => join(project, "node_modules/normkit", path);

  function run(program, ...parameters) {
    const { status, stdout, stderr } = spawnSync(program, parameters, { cwd: project });
    assert.equal(status, 0, `${parameters.join(" ")}\n${stdout}${stderr}`);
    return stdout.toString().trim();
  }

  /** What the page and its worker found, and the paths of what they loaded. */
  async function visit(t, folder, name) {
    const browser = await launch({ webgpu: true });
    t.after(() => browser.close());
    const server = await serve(folder);
    t.after(() => server.close());
    const page = await browser.newPage();
    const loaded = new Set();
    page.on("request", (request) => loaded.add(request.url().replace(server.url, "")));
    await page.goto(`${server.url}/${name}`);
    return { found: await page.evaluate(() => window.found), loaded };
  }

  before(() => {
    project = mkdtempSync(join(tmpdir(), "normkit-consumer-"));
    cpSync(inRepository("test/consumer"), project, { recursive: true });
    writeFileSync(join(project, "package.json"), '{ "private": true, "type": "module" }');
    const tarball = run(process.execPath, inRepository("scripts/pack.js"), ".");
    run("npm", "install", "--offline", "--no-audit", "--no-fund", "--cache", ".npm", tarball);
  });
  after(() => rmSync(project, { recursive: true }));

  test("brings its licence and README, one script, and no other package", () => {
    const names = (folder) => readdirSync(folder).filter((name) => !name.startsWith("."));
    assert.deepEqual(names(join(project, "node_modules")), ["normkit"]);
    assert.deepEqual(names(installed(".")), ["LICENSE", "README.md", "dist", "package.json"]);
    const files = readdirSync(installed("dist"), { recursive: true });
    assert.deepEqual(
      files.filter((name) => name.includes(".") && !name.endsWith(".d.ts")),
      ["normkit.js"],
    );
  });

  test("has the version of the other packages", () => {
    const { version } = JSON.parse(readFileSync(installed("package.json"), "utf8"));
    const listing = readFileSync(inRepository("../CMakeLists.txt"), "utf8");
    assert.equal(version, /project\(normkit VERSION (\S+)/.exec(listing)[1]);
  });

  test("is under 350,000 bytes gzipped", (t) => {
    const { length } = gzipSync(readFileSync(installed("dist/normkit.js")));
    t.diagnostic(`${length} bytes`);
    assert.ok(length < 350_000, `it has ${length} bytes`);
  });

  test("works in Node", () => {
    assert.deepEqual(JSON.parse(run(process.execPath, "node.js")), ON_WASM);
  });

  test("can be required", () => {
    assert.equal(run(process.execPath, "--print", 'typeof require("normkit").init'), "function");
  });

  test("type-checks in strict TypeScript", () => {
    const tsc = inRepository("node_modules/typescript/bin/tsc");
    assert.equal(run(process.execPath, tsc), "");
    const forBundler = ["--module", "preserve", "--lib", "esnext,dom"];
    assert.equal(run(process.execPath, tsc, ...forBundler), "");
  });

  const inBrowser = { skip: LACKS_CHROMIUM, timeout: 300_000 };

  test(
    "works in a plain module script and its worker, and fetches nothing",
    inBrowser,
    async (t) => {
      const { found, loaded } = await visit(t, project, "plain.html");
      assert.deepEqual(found, [ON_WASM, ON_ALL]);
      const own = ["/plain.html", "/plain-worker.js", "/use.js", "/favicon.ico"];
      const others = [...loaded].filter((path) => !own.includes(path));
      assert.deepEqual(others, ["/node_modules/normkit/dist/normkit.js"]);
    },
  );

  test("works in a Vite build and its worker, with no settings", inBrowser, async (t) => {
    run(process.execPath, inRepository("node_modules/vite/bin/vite.js"), "build");
    const { found } = await visit(t, join(project, "dist"), "index.html");
    assert.deepEqual(found, [ON_ALL, ON_WASM]);
  });
});
