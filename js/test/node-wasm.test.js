import { testInNode } from "./support/in-node.js";

await testInNode("wasm in Node", { backend: "wasm" });
