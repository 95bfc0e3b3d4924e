// The benchmark's means of running onnxruntime-web in Node, which are written in TypeScript.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const { outputFiles } = await build({
  stdin: {
    contents: 'export * from "./runtime.js"; export * from "./model.js";',
    resolveDir: fileURLToPath(new URL("../../bench/peer", import.meta.url)),
  },
  bundle: true,
  write: false,
  format: "esm",
  platform: "node",
  // A module with no file of its own can't resolve names.
  plugins: [
    {
      name: "resolve-packages",
      setup(builder) {
        builder.onResolve({ filter: /^(onnxruntime-web|webgpu)/ }, ({ path }) => ({
          path: import.meta.resolve(path),
          external: true,
        }));
      },
    },
  ],
  define: { "import.meta.url": JSON.stringify(import.meta.url) },
});

export const { encodeModel, loadRuntime, openDevice } = await import(
  `data:text/javascript,${encodeURIComponent(outputFiles[0].text)}`
);
