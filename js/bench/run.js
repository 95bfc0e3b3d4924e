// Bundles the benchmark with the built package, and runs it. See --help.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

// From there the bundle finds the peer and Dawn, which load files that lie beside them.
const bundle = new URL("../node_modules/.cache/normkit/bench.mjs", import.meta.url);

await build({
  absWorkingDir: fileURLToPath(new URL("..", import.meta.url)),
  entryPoints: ["bench/main.ts"],
  outfile: fileURLToPath(bundle),
  bundle: true,
  format: "esm",
  platform: "node",
  target: "node20",
  alias: { normkit: "./dist/normkit.js" },
  external: ["onnxruntime-web", "webgpu"],
  logLevel: "error",
}).catch(() => process.exit(1));
await import(bundle.href);
