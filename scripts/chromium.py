"""A Chromium for the JavaScript tests, which look on PATH and then for Playwright's."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

from scripts import node
from scripts.native_packages import PACKAGES, fetch, unpack_debian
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
    unpack_debian(folder, ("chromium", "chromium-common"), with_dependencies=True)
    program = folder / "usr" / "lib" / "chromium" / "chromium"
    if not program.exists():
        raise DevError("this system's chromium package holds no browser")
    libraries = [
        path
        for pattern in ("lib/*-linux-*", "usr/lib/*-linux-*", "usr/lib/*-linux-*/pulseaudio")
        for path in sorted(folder.glob(pattern))
    ]
    search_path = shlex.quote(":".join(map(str, (program.parent, *libraries))))
    # Debian's own launcher names the places where all this would have been installed.
    launcher = folder / "launcher" / "chromium"
    launcher.parent.mkdir()
    launcher.write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH={search_path} exec {shlex.quote(str(program))} "$@"\n'
    )
    launcher.chmod(0o755)
    capture(launcher, "--version")
