import { testInChromium } from "./support/in-chromium.js";

testInChromium({ backend: "webgpu", share: 0 });
