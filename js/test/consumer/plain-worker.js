import * as normkit from "./node_modules/normkit/dist/normkit.js";
import { IN_BROWSER, use } from "./use.js";

use(normkit, IN_BROWSER).then(postMessage, reportError);
