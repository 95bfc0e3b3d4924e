"""The npm package in js/dist, and ./dev pack."""

from __future__ import annotations

import shutil

from scripts import build, node, wheel
from scripts.shell import ROOT, announce, run

DIST = ROOT / "dist"


def build_npm() -> None:
    node.require()
    module = build.wasm().compile().folder / "js" / "core" / "normkit.wasm"
    announce("Building js/dist")
    # Or the declarations of a source file that is gone would be packed.
    shutil.rmtree(node.JS / "dist", ignore_errors=True)
    run("node", node.JS / "scripts" / "build.js", module)


def pack(only: str | None) -> None:
    if only != "python":
        build_npm()
        announce("Packing the npm tarball")
        run("node", node.JS / "scripts" / "pack.js", DIST)
    if only != "npm":
        wheel.pack(DIST)
