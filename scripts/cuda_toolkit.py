"""NVIDIA's compiler and GPU, if there are any."""

from __future__ import annotations

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from scripts import nvidia
from scripts.environment import pip_install
from scripts.native_packages import PACKAGES, fetch
from scripts.shell import IN_CI, DevError

# Without a GPU to build for: the oldest one that compiles the code for thread-block clusters.
_DEFAULT_ARCHITECTURE = "90"


@cache
def gpu_architecture() -> str | None:
    """That of the first GPU which normkit supports, such as "90"; None without one."""
    present = nvidia.architectures()
    supported = [each for each in present if int(each) >= nvidia.OLDEST_ARCHITECTURE]
    if present and not supported:
        print(
            f"Going on without the GPU, which is sm_{present[0]}: "
            f"normkit needs sm_{nvidia.OLDEST_ARCHITECTURE} or newer."
        )
    return next(iter(supported), None)


def architectures() -> str:
    return os.environ.get("CUDAARCHS") or gpu_architecture() or _DEFAULT_ARCHITECTURE


@cache
def nvcc() -> Path | None:
    """An installed nvcc, or else NVIDIA's wheels. In CI, having none is an error."""
    found = None if os.environ.get("NORMKIT_CUDA") == "OFF" else _installed() or downloaded_nvcc()
    if not found and IN_CI:
        raise DevError("CI must compile the CUDA back end, but there is no nvcc")
    return found


def _installed() -> Path | None:
    if named := os.environ.get("CUDACXX"):
        if not (path := shutil.which(named)):
            raise DevError(f"CUDACXX is {named}, but there is no such program")
        return Path(path)
    return nvidia.installed_nvcc()


def downloaded_nvcc() -> Path | None:
    folder = PACKAGES / "cuda"
    toolkit = folder / nvidia.TOOLKIT

    def install() -> None:
        pip_install("--target", str(folder), nvidia.WHEELS)
        nvidia.add_links(toolkit)

    if sys.platform == "linux" and fetch("nvcc 13.0", folder, install):
        return toolkit / "bin" / "nvcc"
    return None
