// Bundles the demo with the built package, and serves it here only. See --help.
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename, extname } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { build } from "esbuild";

const HOST = "127.0.0.1";
const USUAL_PORT = 8080;
const USAGE = `Serves normkit's demo page, to this machine only.

usage: ./dev web [--port N]

  --port N  the port, or 0 for any free one (${USUAL_PORT}, or a free one if that is busy)`;
const TYPES = {
  ".md": "text/plain",
  ".html": "text/html",
  ".css": "text/css",
  ".js": "text/javascript",
};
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
  const files = new Map(outputFiles.map(({ path, text }) => [`/${basename(path)}`, text]));
  const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
  const { version } = JSON.parse(read("../package.json"));
  files.set("/index.html", files.get("/index.html").replace("%VERSION%", version));
  for (const name of readdirSync(new URL("../../docs", import.meta.url))) {
    if (name.endsWith(".md")) files.set(`/docs/${name}`, read(`../../docs/${name}`));
  }
  return files;
}

async function listen(server, port) {
  try {
    await once(server.listen(port ?? USUAL_PORT, HOST), "listening");
  } catch (error) {
    const reason = { EADDRINUSE: "is in use", EACCES: "is not open to this user" }[error.code];
    if (reason === undefined) throw error;
    if (port === undefined) return listen(server, 0);
    const advice = "choose another with --port, or any free one with --port 0";
    throw new Error(`port ${port} ${reason}; ${advice}`, { cause: error });
  }
}

function portOf(text) {
  if (text === undefined) return undefined;
  if (/^\d+$/.test(text) && Number(text) < 2 ** 16) return Number(text);
  throw new Error(`--port is '${text}', but must be a number from 0 to 65535`);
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
  await listen(server, port);
  console.log(`The demo is at http://${HOST}:${server.address().port}/`);
}

try {
  const options = { port: { type: "string" }, help: { type: "boolean", short: "h" } };
  const { values } = parseArgs({ options });
  if (values.help) console.log(USAGE);
  else await serve(portOf(values.port));
} catch (error) {
  const isMisuse = error.code?.startsWith("ERR_PARSE_ARGS");
  console.error(`demo: ${error.message}${isMisuse ? `\n\n${USAGE}` : ""}`);
  process.exitCode = 1;
}
