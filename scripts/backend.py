"""The build backend: scikit-build-core, with the requirements that depend on the machine."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the hooks that need no change)

from scripts import nvidia

_JAXLIB_PLATFORMS = {"linux": ("x86_64", "aarch64"), "darwin": ("arm64",), "win32": ("AMD64",)}
_NEWEST_JAXLIB_PYTHON = (3, 14)


def _setting(name: str) -> str:
    value = (os.environ.get(name) or "AUTO").upper()
    return "OFF" if value in ("OFF", "0", "NO", "FALSE") else "AUTO" if value == "AUTO" else "ON"


def _usable_architectures() -> list[str]:
    return sorted({a for a in nvidia.architectures() if int(a) >= nvidia.OLDEST_ARCHITECTURE})


def _cuda_setting() -> str:
    setting = _setting("NORMKIT_CUDA")
    has_only_old_gpus = bool(nvidia.architectures()) and not _usable_architectures()
    # The CUDA back end has never been compiled for Windows.
    is_pointless = sys.platform == "win32" or has_only_old_gpus
    return "OFF" if setting == "AUTO" and is_pointless else setting


def _needs_nvcc() -> bool:
    setting, own = _cuda_setting(), _usable_architectures()
    if setting == "OFF" or "CUDACXX" in os.environ:
        return False
    installed = nvidia.installed_nvcc()
    if installed and nvidia.is_new_enough(installed, own):
        return False
    if not own:
        return setting == "ON" or installed is not None
    driver = nvidia.query("driver_version")[0]
    if int(driver.partition(".")[0]) < nvidia.OLDEST_DRIVER:
        # pip shows nothing of a build that succeeds, so a warning would go unseen.
        raise SystemExit(
            f"normkit: this machine has a GPU but no nvcc for it, and its driver {driver} is too "
            f"old for the one on PyPI, which needs {nvidia.OLDEST_DRIVER}. Install the CUDA "
            "toolkit 12 or a newer driver, or set NORMKIT_CUDA=OFF to build for the CPU alone."
        )
    return True


def _needs_jaxlib() -> bool:
    """It carries XLA's header. It has no source archive, so without a wheel pip would fail."""
    if (setting := _setting("NORMKIT_JAX")) != "AUTO":
        return setting == "ON"
    return (
        platform.machine() in _JAXLIB_PLATFORMS.get(sys.platform, ())
        and (sys.platform != "linux" or platform.libc_ver()[0] == "glibc")
        and sys.implementation.name == "cpython"
        and sys.version_info[:2] <= _NEWEST_JAXLIB_PYTHON
    )


def _requirements() -> list[str]:
    return [nvidia.WHEELS] * _needs_nvcc() + ["jaxlib>=0.6"] * _needs_jaxlib()


def _choose_cuda() -> None:
    setting = os.environ["NORMKIT_CUDA"] = _cuda_setting()
    if _needs_nvcc():
        name = "nvcc.exe" if sys.platform == "win32" else "nvcc"
        places = (folder / nvidia.TOOLKIT / "bin" / name for folder in sys.path)
        if (nvcc := next(filter(Path.exists, places), None)) is None:
            raise SystemExit(
                f"normkit: CUDA needs nvcc. Run `pip install '{nvidia.WHEELS}'`, or set "
                "NORMKIT_CUDA=OFF to build for the CPU alone."
            )
        nvidia.add_links(nvcc.parents[1])
        os.environ["CUDACXX"] = str(nvcc)
    # Each architecture takes minutes, so unless asked for CUDA outright it builds for these GPUs.
    if setting == "AUTO" and (own := _usable_architectures()):
        os.environ.setdefault("CUDAARCHS", ";".join(own))


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *_requirements()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *_requirements()]


def build_wheel(*arguments: Any, **keywords: Any) -> Any:
    _choose_cuda()
    return build.build_wheel(*arguments, **keywords)


def build_editable(*arguments: Any, **keywords: Any) -> Any:
    _choose_cuda()
    return build.build_editable(*arguments, **keywords)
