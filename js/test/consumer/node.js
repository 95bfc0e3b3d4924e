import * as normkit from "normkit";
import { use } from "./use.js";

console.log(JSON.stringify(await use(normkit, ["wasm"])));
