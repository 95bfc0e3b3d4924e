import { getKernel, init } from "normkit";
import { use } from "./use.js";

use({ getKernel, init }, ["wasm"]).then(postMessage, reportError);
