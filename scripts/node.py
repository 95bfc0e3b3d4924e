"""Node.js, and the npm packages of js/."""

from __future__ import annotations

import hashlib
import os
import re
import shutil

from scripts.native_packages import PACKAGES, fetch, unpack_conda
from scripts.shell import DEV, ROOT, DevError, announce, capture, exclusively, put_on_path

JS = ROOT / "js"
MODULES = JS / "node_modules"


@exclusively("npm")
def require() -> None:
    """Puts Node on PATH and installs the locked packages, unless an earlier run did."""
    if not _is_new_enough():
        folder = PACKAGES / "node"
        if not shutil.which("micromamba") or not fetch(
            "Node.js", folder, lambda: unpack_conda(folder, "nodejs>=24")
        ):
            raise DevError("install Node.js 20.19, 22.13 or 24 or newer with npm, or micromamba")
        # Alone in a folder: the rest of bin/ would hide the system's programs.
        (folder / "only").mkdir(exist_ok=True)
        for name in ("node", "npm"):
            if not (folder / "only" / name).exists():
                (folder / "only" / name).symlink_to(f"../bin/{name}")
        put_on_path(folder / "only")
    os.environ.setdefault("npm_config_cache", str(DEV / "cache" / "npm"))

    record = MODULES / ".dev-installed"
    locked = hashlib.sha256((JS / "package-lock.json").read_bytes()).hexdigest()
    if not record.exists() or record.read_text() != locked:
        announce("Installing npm packages into js/node_modules")
        capture("npm", "ci", cwd=JS)
        record.write_text(locked)


def tool(name: str) -> str:
    return str(MODULES / ".bin" / name)


def _is_new_enough() -> bool:
    """For ESLint, which asks the most."""
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    major, minor = map(int, re.findall(r"\d+", capture("node", "--version"))[:2])
    return major >= 24 or (major == 22 and minor >= 13) or (major == 20 and minor >= 19)
