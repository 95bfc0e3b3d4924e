import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The first on PATH that has one of these names. */
export function findProgram(...names) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return folders.flatMap((at) => names.map((name) => join(at, name))).find(existsSync);
}
