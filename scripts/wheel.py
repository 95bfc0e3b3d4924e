"""The Python source archive and wheel of ./dev pack."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
from pathlib import Path

from scripts import build, cuda_toolkit, environment, native_packages
from scripts.shell import DEV, ROOT, DevError, announce, capture, jobs, run

_GLIBC = "2.28"
_MAX_MEGABYTES = 60
# The same paths in every run, so that Ninja and ccache know what has been compiled.
_FOLDER = DEV / "build" / "wheel"
_TOOLCHAIN = native_packages.PACKAGES / "manylinux"


def pack(destination: Path) -> None:
    native_packages.compiler()
    native_packages.provide(native_packages.HIGHWAY)
    environment.require(*environment.BUILD, environment.BUILD_FRONT_END)
    plugin = build.plugin_setting(required=True)
    announce("Packing the Python source archive")
    # It configures only to get Highway's headers, which it leaves in third_party/.
    only_cpu = {"NORMKIT_CUDA": "OFF", "NORMKIT_JAX": "OFF"}
    capture(environment.PYTHON, "-m", "build", "--sdist", "--outdir", destination, env=only_cpu)

    is_portable = sys.platform == "linux" and shutil.which("micromamba") is not None
    if not is_portable:
        print("A portable wheel needs Linux and micromamba. This one is for systems like this one.")
    python, variables = _toolchain() if is_portable else (environment.PYTHON, {})
    wants_cuda = sys.platform == "linux" and os.environ.get("NORMKIT_CUDA") != "OFF"
    # Not an installed one, which may be too old for the newest GPUs.
    nvcc = cuda_toolkit.downloaded_nvcc() if wants_cuda else None
    variables |= {
        "NORMKIT_CUDA": "ON" if wants_cuda else "OFF",
        "NORMKIT_JAX": os.environ.get("NORMKIT_JAX", "ON" if is_portable else "AUTO"),
        "NORMKIT_ONNXRUNTIME": plugin,
        "NORMKIT_WEBGPU": os.environ.get("NORMKIT_WEBGPU", "ON"),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs()),
        **({"CUDACXX": str(nvcc)} if nvcc else {}),
    }
    wheel = _build(python, variables)
    if is_portable:
        wheel = _audited(wheel)
    megabytes = wheel.stat().st_size / 1e6
    if megabytes > _MAX_MEGABYTES:
        raise DevError(f"{wheel} has {megabytes:.0f} MB, but may have at most {_MAX_MEGABYTES}")
    print(f"{shutil.copy(wheel, destination)} has {megabytes:.1f} MB.")


def _toolchain() -> tuple[Path, dict[str, str]]:
    """Python 3.12, and the variables that choose a GCC which links to an old C library."""
    machine = platform.machine()
    subdir = "linux-64" if machine == "x86_64" else f"linux-{machine}"

    def install() -> None:
        tools = (f"gxx_impl_{subdir}=13", f"sysroot_{subdir}={_GLIBC}", "python=3.12", "pip")
        native_packages.unpack_conda(_TOOLCHAIN, *tools)
        capture(_TOOLCHAIN / "bin" / "python", "-m", "pip", "install", environment.BUILD_FRONT_END)
        # Or every library would look for others in this folder first.
        for specs in _TOOLCHAIN.glob("lib/gcc/*/*/specs"):
            text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text())
            specs.unlink()  # It may be a hard link into micromamba's cache.
            specs.write_text(text)

    if not native_packages.fetch(f"GCC for glibc {_GLIBC}, and Python 3.12", _TOOLCHAIN, install):
        raise DevError("the compiler for a portable wheel could not be had")
    prefix = f"{_TOOLCHAIN}/bin/{machine}-conda-linux-gnu"
    return _TOOLCHAIN / "bin" / "python", {
        "CC": f"{prefix}-gcc",
        "CXX": f"{prefix}-g++",
        "CUDAHOSTCXX": f"{prefix}-g++",
        # The C++ library of those systems is too old for C++20.
        "LDFLAGS": "-static-libstdc++",
    }


def _build(python: Path, variables: dict[str, str]) -> Path:
    announce("Building the wheel (minutes; with CUDA, over half an hour of one core)")
    build.use_ccache()
    for name in ("environment", "built", "audited"):
        shutil.rmtree(_FOLDER / name, ignore_errors=True)
    # Another choice of parts must not find this one's settings. The objects stay.
    (_FOLDER / "cmake" / "CMakeCache.txt").unlink(missing_ok=True)
    settings = {
        "build-dir": _FOLDER / "cmake",
        # A system's own folder of headers would bring its C library's with it.
        "cmake.define.NORMKIT_HIGHWAY_INCLUDE_DIR": ROOT / "third_party" / "highway",
    }
    places = ("--env-dir", _FOLDER / "environment", "--outdir", _FOLDER / "built")
    options = (f"-C{name}={value}" for name, value in settings.items())
    run(python, "-m", "build", "--wheel", *places, *options, env=variables)
    return next((_FOLDER / "built").iterdir())


def _audited(wheel: Path) -> Path:
    announce("Checking the wheel")
    environment.require(*environment.AUDIT)
    tag = f"manylinux_{_GLIBC.replace('.', '_')}_{platform.machine()}"
    run("auditwheel", "repair", "--plat", tag, "--only-plat", "-w", _FOLDER / "audited", wheel)
    audited = next((_FOLDER / "audited").iterdir())
    run("abi3audit", "--strict", "--summary", audited)
    return audited
