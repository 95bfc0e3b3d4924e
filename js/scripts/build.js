// Builds dist/ from src/ and a WebAssembly module: node scripts/build.js path/to/normkit.wasm
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const [wasm] = process.argv.slice(2);
if (!wasm) throw new Error("name the WebAssembly module; ./dev pack builds it and runs this");

// Inside the script it needs no fetch, file system or bundler setting. Compressing it first
// keeps base64 from adding a third to the download.
const embedModule = {
  name: "embed-module",
  setup(builder) {
    builder.onResolve({ filter: /^normkit:wasm$/ }, ({ path }) => ({ path, namespace: "wasm" }));
    builder.onLoad({ filter: /./, namespace: "wasm" }, () => ({
      contents: gzipSync(readFileSync(wasm), { level: 9 }),
      loader: "base64",
    }));
  },
};

// Preprocessor directives keep their own lines.
const minifyShaders = {
  name: "minify-shaders",
  setup(builder) {
    builder.onLoad({ filter: /\.glsl$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8")
        .replace(/\/\/.*/g, "")
        .split(/^(#.*)$/m)
        .map((part) => part.replace(/\s+/g, " ").trim())
        .map((part) => (part.startsWith("#") ? part : part.replace(/ ?([(){},;=*?:<>]) ?/g, "$1")))
        .join("\n"),
      loader: "text",
    }));
  },
};

await build({
  absWorkingDir: root,
  entryPoints: ["src/index.ts"],
  outfile: "dist/normkit.js",
  bundle: true,
  format: "esm",
  target: "es2022",
  minify: true,
  plugins: [embedModule, minifyShaders],
});
execFileSync(process.execPath, [`${root}node_modules/typescript/bin/tsc`, "-p", root], {
  stdio: "inherit",
});
