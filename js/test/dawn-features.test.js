import { FEATURES } from "./support/dawn.js";
import { testInNode } from "./support/in-node.js";

await testInNode(
  "webgpu on Dawn, with optional features",
  { backend: "webgpu", share: 1 },
  FEATURES,
);
