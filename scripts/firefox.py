"""A Firefox for the slow JavaScript tests, which look on PATH."""

from __future__ import annotations

import shutil
from pathlib import Path

from scripts.native_packages import PACKAGES, fetch, unpack_debian, write_launcher
from scripts.shell import capture, put_on_path


def provide() -> None:
    """If none can be had, the tests that need one skip and say so."""
    if shutil.which("firefox") or shutil.which("firefox-esr"):
        return
    folder = PACKAGES / "firefox"
    if shutil.which("apt-get") and fetch("Firefox", folder, lambda: _from_debian(folder)):
        put_on_path(folder / "launcher")


def _from_debian(folder: Path) -> None:
    unpack_debian(folder, ("firefox-esr",), dependencies="missing")
    program = folder / "usr" / "lib" / "firefox-esr" / "firefox-esr"
    capture(write_launcher(folder, "firefox", program), "--version")
