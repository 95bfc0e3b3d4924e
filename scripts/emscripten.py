"""Emscripten, and the Highway headers that it compiles."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from scripts.native_packages import PACKAGES, fetch, unpack_conda
from scripts.shell import DevError, capture


def toolchain() -> tuple[Path, dict[str, str]]:
    """Emscripten's CMake toolchain file, and the environment in which to use it."""
    variables = {} if shutil.which("em-config") else _from_conda()
    root = capture("em-config", "EMSCRIPTEN_ROOT", env=variables).strip()
    return Path(root, "cmake", "Modules", "Platform", "Emscripten.cmake"), variables


def highway_options() -> dict[str, str]:
    """Never the system's folder, whose C headers would hide Emscripten's."""
    if given := os.environ.get("NORMKIT_WASM_HIGHWAY"):
        return {"NORMKIT_HIGHWAY_INCLUDE_DIR": given}
    folder = PACKAGES / "highway-wasm"
    if shutil.which("micromamba") and fetch(
        "Highway", folder, lambda: unpack_conda(folder, "--no-deps", "libhwy=1.4")
    ):
        return {"NORMKIT_HIGHWAY_INCLUDE_DIR": str(folder / "include")}
    return {}  # CMake downloads it.


def _from_conda() -> dict[str, str]:
    # Apart, because this Emscripten pins a Binaryen that is too old to optimize its output.
    emscripten, binaryen = PACKAGES / "emscripten", PACKAGES / "binaryen"
    if not (
        shutil.which("micromamba")
        and fetch("Emscripten", emscripten, lambda: unpack_conda(emscripten, "emscripten=4.0.9"))
        and fetch("Binaryen", binaryen, lambda: unpack_conda(binaryen, "binaryen=121"))
    ):
        raise DevError("put Emscripten 4 on PATH, or install micromamba, which fetches it")
    # Last, because it has its own Python, Node, Clang and linker.
    path = os.pathsep.join((os.environ["PATH"], str(emscripten / "bin")))
    return {"PATH": path, "EM_BINARYEN_ROOT": str(binaryen)}
