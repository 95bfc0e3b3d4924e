import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const CASE_FILE = fileURLToPath(new URL("../../../.dev/js-cases.json", import.meta.url));

if (!existsSync(CASE_FILE)) throw new Error(`${CASE_FILE} is missing; ./dev test js writes it`);

export function readCases() {
  return JSON.parse(readFileSync(CASE_FILE, "utf8"));
}
