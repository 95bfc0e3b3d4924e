"""NVIDIA's compiler and GPU, if there are any."""

from __future__ import annotations

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from scripts.environment import pip_install
from scripts.native_packages import PACKAGES, fetch
from scripts.shell import IN_CI, DevError, capture

_WHEELS = "cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*"
# Without a GPU to build for: the oldest one that compiles the code for thread-block clusters.
_DEFAULT_ARCHITECTURE = "90"


@cache
def gpu_architecture() -> str | None:
    """The first GPU's, such as "90"; None without a GPU."""
    try:
        listing = capture("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    except DevError:
        return None
    return next((line.replace(".", "") for line in listing.split()), None)


def architectures() -> str:
    return os.environ.get("CUDAARCHS") or gpu_architecture() or _DEFAULT_ARCHITECTURE


@cache
def nvcc() -> Path | None:
    """An installed nvcc, or else NVIDIA's wheels. In CI, having none is an error."""
    found = None if os.environ.get("NORMKIT_CUDA") == "OFF" else _installed() or _downloaded()
    if not found and IN_CI:
        raise DevError("CI must compile the CUDA back end, but there is no nvcc")
    return found


def _installed() -> Path | None:
    if named := os.environ.get("CUDACXX"):
        if not (path := shutil.which(named)):
            raise DevError(f"CUDACXX is {named}, but there is no such program")
        return Path(path)
    root = os.environ.get("CUDAToolkit_ROOT", "/usr/local/cuda")  # noqa: SIM112 (CMake's spelling)
    path = shutil.which("nvcc") or shutil.which(f"{root}/bin/nvcc")
    return Path(path) if path else None


def _downloaded() -> Path | None:
    folder = PACKAGES / "cuda"
    toolkit = folder / "nvidia" / "cu13"

    def install() -> None:
        pip_install("--target", str(folder), _WHEELS)
        # Wheels can't hold links, but nvcc and CMake look for these names.
        (toolkit / "lib64").symlink_to("lib")
        (toolkit / "lib" / "libcudart.so").symlink_to("libcudart.so.13")

    if sys.platform == "linux" and fetch("nvcc 13.0", folder, install):
        return toolkit / "bin" / "nvcc"
    return None
