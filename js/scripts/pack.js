// Packs the built dist/ and prints the tarball's path: node scripts/pack.js FOLDER
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
if (!process.argv[2]) throw new Error("name a folder for the tarball; ./dev pack runs this");
const destination = resolve(process.argv[2]);

// From a copy, because npm packs nothing from above the package's folder.
const copy = mkdtempSync(join(tmpdir(), "normkit-pack-"));
try {
  for (const path of ["dist", "README.md", "../LICENSE"]) {
    cpSync(join(root, path), join(copy, basename(path)), { recursive: true });
  }
  const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  delete manifest.scripts;
  delete manifest.devDependencies;
  writeFileSync(join(copy, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
  mkdirSync(destination, { recursive: true });
  const command = ["pack", "--loglevel=error", "--pack-destination", destination];
  const name = execFileSync("npm", command, { cwd: copy, encoding: "utf8" }).trim();
  console.log(join(destination, name));
} finally {
  rmSync(copy, { recursive: true });
}
