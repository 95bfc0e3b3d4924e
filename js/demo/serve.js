// Bundles the demo with the built package, and serves it here only: node serve.js [--port N]
import { once } from "node:events";
import { createServer } from "node:http";
import { basename, extname } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { build } from "esbuild";

const HOST = "127.0.0.1";
const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };
// An isolated page gets a finer clock.
const ISOLATION = {
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
};

async function bundle() {
  const { outputFiles } = await build({
    absWorkingDir: fileURLToPath(new URL("..", import.meta.url)),
    entryPoints: {
      index: "demo/index.html",
      style: "demo/style.css",
      page: "demo/page/main.ts",
      worker: "demo/worker/main.ts",
    },
    outdir: "served",
    write: false,
    bundle: true,
    format: "esm",
    target: "es2022",
    loader: { ".html": "copy" },
    alias: { normkit: "./dist/normkit.js" },
    logLevel: "silent",
  });
  return new Map(outputFiles.map(({ path, contents }) => [`/${basename(path)}`, contents]));
}

async function serve(port) {
  const files = await bundle();
  const server = createServer((request, response) => {
    const [asked] = request.url.split("?");
    const path = asked === "/" ? "/index.html" : asked;
    if (!files.has(path)) return response.writeHead(404).end();
    const type = `${TYPES[extname(path)]}; charset=utf-8`;
    response.writeHead(200, { "content-type": type, ...ISOLATION }).end(files.get(path));
  });
  await once(server.listen(port, HOST), "listening");
  console.log(`The demo is at http://${HOST}:${server.address().port}/`);
}

try {
  const { values } = parseArgs({ options: { port: { type: "string", default: "8080" } } });
  if (!/^\d+$/.test(values.port))
    throw new Error(`--port is '${values.port}', but must be a number`);
  await serve(Number(values.port));
} catch (error) {
  console.error(`demo: ${error.message}`);
  process.exitCode = 1;
}
