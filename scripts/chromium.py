"""A Chromium for the JavaScript tests, which look on PATH and then for Playwright's."""

from __future__ import annotations

import shutil
from pathlib import Path

from scripts import node
from scripts.native_packages import PACKAGES, fetch, unpack_debian, write_launcher
from scripts.shell import DevError, capture, put_on_path

_FIND = "import { CHROMIUM } from './test/support/chromium.js'; console.log(CHROMIUM ?? '')"


def provide() -> None:
    """If none can be had, the tests that need one skip and say so."""
    if capture("node", "--input-type=module", "--eval", _FIND, cwd=node.JS).strip():
        return
    folder = PACKAGES / "chromium"
    if shutil.which("apt-get") and fetch("Chromium", folder, lambda: _from_debian(folder)):
        put_on_path(folder / "launcher")


def _from_debian(folder: Path) -> None:
    unpack_debian(folder, ("chromium", "chromium-common"), dependencies="missing")
    program = folder / "usr" / "lib" / "chromium" / "chromium"
    if not program.exists():
        raise DevError("this system's chromium package holds no browser")
    libraries = (program.parent, *folder.glob("usr/lib/*-linux-*/pulseaudio"))
    # Debian's own launcher names the places where all this would have been installed.
    capture(write_launcher(folder, "chromium", program, libraries=libraries), "--version")
