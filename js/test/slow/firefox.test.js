import { testInFirefox } from "../support/in-firefox.js";

testInFirefox({ backend: "wasm" });
testInFirefox({ backend: "webgl" });
