import { testInChromium } from "./support/in-chromium.js";

testInChromium({ backend: "wasm" });
