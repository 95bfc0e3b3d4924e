import { testInNode } from "./support/in-node.js";

await testInNode("webgpu on Dawn, with no optional feature", { backend: "webgpu", share: 2 });
