"""The virtual environment, and the Python packages that each command needs."""

from __future__ import annotations

import os
import sys

from scripts.shell import DEV, ROOT, DevError, announce, capture, exclusively, put_on_path

VENV = DEV / "venv"
PYTHON = VENV / "bin" / "python"

BUILD = ("cmake>=3.24", "ninja", "nanobind>=2.4", "numpy>=2")
# It carries wgpu-native 27 and its headers.
WGPU = "wgpu>=0.28,<0.32"
DEMO = ("huggingface_hub", "safetensors")
PEERS = ("ml_dtypes", "onnx", "onnxruntime", "torch")
MODELS = ("accelerate", "diffusers", "onnxscript", "timm", "transformers")
TEST = ("pytest", "pytest-xdist", "hypothesis", "jax", "pandas", "pyarrow", *DEMO, *PEERS, *MODELS)
JS_TEST = ("ml_dtypes", "onnx")
BUILD_FRONT_END = "build>=1.6"
AUDIT = ("abi3audit", "auditwheel", "patchelf")
CIBUILDWHEEL = "cibuildwheel>=2.23"
GPU_TEST = ("cupy-cuda13x", "jax[cuda13]")
# Pinned, because each release finds or formats something differently.
LINT = ("clang-format==23.1.5", "clang-tidy==23.1.7", "mypy==2.5.0", "ruff==0.17.8")

_CACHES = {
    "CCACHE_DIR": "ccache",
    "HF_HUB_CACHE": "huggingface",
    "HYPOTHESIS_STORAGE_DIRECTORY": "hypothesis",
    "MYPY_CACHE_DIR": "mypy",
    "RUFF_CACHE_DIR": "ruff",
    "TORCHINDUCTOR_CACHE_DIR": "torchinductor",
}


@exclusively("activation")
def activate() -> None:
    """Creates the environment if need be. Programs started afterwards run in it."""
    if not (PYTHON.exists() and (VENV / "installed.txt").exists()):
        announce("Creating a virtual environment in .dev/venv")
        try:
            capture(sys.executable, "-m", "venv", "--clear", VENV)
        except DevError as error:
            raise DevError(f"{error}\nOn Debian and Ubuntu, install python3-venv.") from None
        (VENV / "installed.txt").touch()
    put_on_path(PYTHON.parent)
    for variable, folder in _CACHES.items():
        os.environ.setdefault(variable, str(DEV / "cache" / folder))
    # Without bytecode, each process that imports PyTorch or JAX compiles them again.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(DEV / "cache" / "bytecode"))
    # Lets the build folders share compiled objects.
    os.environ.setdefault("CCACHE_BASEDIR", str(ROOT))
    os.environ.setdefault("CCACHE_IGNOREOPTIONS", "-Werror")


def require(*requirements: str) -> None:
    """Installs what an earlier run hasn't, so that a second run needs no network."""
    record = VENV / "installed.txt"

    def still_missing() -> list[str]:
        installed = record.read_text().splitlines()
        return [each for each in dict.fromkeys(requirements) if each not in installed]

    if not still_missing():
        return
    with exclusively("pip"):
        if missing := still_missing():
            size = " (PyTorch can be several GB)" if "torch" in missing else ""
            announce(f"Installing {', '.join(missing)}{size}")
            # Most of a large package is never imported.
            pip_install("--no-compile", *missing)
            with record.open("a") as lines:
                lines.write("".join(f"\n{each}" for each in missing))


def pip_install(*arguments: str) -> None:
    quietly = ("--quiet", "--disable-pip-version-check")
    capture(PYTHON, "-m", "pip", "install", "--no-cache-dir", *quietly, *arguments)
