"""Cargo, on the crates of rust/."""

from __future__ import annotations

import os
import shutil
import sys
from collections import Counter
from pathlib import Path

from scripts.build import Build
from scripts.outcomes import Outcome
from scripts.shell import DEV, announce, put_on_path, status_of

_WORKSPACE = "--manifest-path=rust/Cargo.toml"
_BUILDING = (_WORKSPACE, "--all-features", f"--target-dir={DEV / 'build' / 'rust'}")


def test(built: Build, *selection: str) -> Outcome:
    """Links the library of `built`, so that Cargo doesn't compile another."""
    if not _find_cargo():
        return True, Counter({("Rust", "needs cargo, which rustup installs"): 1})
    folder = str(built.compile("normkit").folder / "src")
    loader = "DYLD_FALLBACK_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    paths = os.pathsep.join(filter(None, [folder, os.environ.get(loader)]))
    announce("Running the Rust tests")
    variables = {"NORMKIT_LIB_DIR": folder, loader: paths}
    return status_of("cargo", "test", *_BUILDING, *selection, env=variables) == 0, Counter()


def checks() -> dict[str, tuple[str, ...]]:
    _find_cargo()
    # Clippy links nothing, so any folder keeps the library from being built.
    unlinked = ("env", f"NORMKIT_LIB_DIR={DEV}", "cargo")
    return {
        "rustfmt": ("cargo", "fmt", _WORKSPACE, "--all", "--check"),
        "rustfmt on the example": ("rustfmt", "--check", "rust/ort-example/src/main.rs"),
        "clippy": (*unlinked, "clippy", *_BUILDING, "--all-targets", "--", "--deny=warnings"),
    }


def _find_cargo() -> bool:
    """Only a login shell has rustup's folder on its PATH."""
    installed = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "bin"
    if not shutil.which("cargo") and (installed / "cargo").exists():
        put_on_path(installed)
    return shutil.which("cargo") is not None
