"""What a machine has of NVIDIA's. The build backend uses it too, so it must work on Windows."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

#: The compiler, which installs into `TOOLKIT`. What it builds needs `OLDEST_DRIVER`.
WHEELS = "cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*"
TOOLKIT = Path("nvidia", "cu13")
OLDEST_DRIVER = 580
OLDEST_ARCHITECTURE = 75


def query(field: str) -> list[str]:
    """One of nvidia-smi's fields, for each GPU."""
    command = ("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader")
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).split()
    except (OSError, subprocess.CalledProcessError):
        return []


def architectures() -> list[str]:
    """Each GPU's, such as "90"."""
    found = (each.replace(".", "") for each in query("compute_cap"))
    return [each for each in found if each.isdigit()]


def installed_nvcc() -> Path | None:
    """Where cmake/Cuda.cmake would find it, unless CUDACXX names one."""
    roots = [os.environ.get(name) for name in ("CUDAToolkit_ROOT", "CUDA_PATH", "CUDA_HOME")]
    named = [f"{root}/bin/nvcc" for root in roots if root]
    found = map(shutil.which, (*named, "nvcc", "/usr/local/cuda/bin/nvcc"))
    return next((Path(path) for path in found if path), None)


def is_new_enough(nvcc: Path, wanted: list[str]) -> bool:
    """Whether it has C++20, which came with 12.0, and knows these architectures."""
    version, known = (
        subprocess.run([nvcc, option], capture_output=True, text=True, check=False).stdout
        for option in ("--version", "--list-gpu-arch")
    )
    major = re.search(r"release (\d+)", version)
    has_all = {f"compute_{each}" for each in wanted} <= set(known.split())
    return major is not None and int(major[1]) >= 12 and has_all


def add_links(toolkit: Path) -> None:
    """Wheels can't hold links, but on Linux nvcc and CMake look for these names."""
    for link, target in (("lib64", "lib"), ("lib/libcudart.so", "libcudart.so.13")):
        if (toolkit / "lib" / "libcudart.so.13").exists() and not (toolkit / link).exists():
            (toolkit / link).symlink_to(target)
