"""Native libraries: from the system, or else unpacked into .dev/packages, which needs no root."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scripts.shell import DEV, DevError, announce, capture, exclusively

PACKAGES = DEV / "packages"


@dataclass(frozen=True)
class Library:
    name: str
    header: str
    debian: tuple[str, ...]
    conda: tuple[str, ...]


HIGHWAY = Library("Highway", "hwy/highway.h", ("libhwy-dev", "libhwy1"), ("libhwy",))
GOOGLETEST = Library(
    "GoogleTest", "gtest/gtest.h", ("libgtest-dev", "libgmock-dev"), ("gtest", "gmock")
)
BOOST = Library(
    "Boost", "boost/multiprecision/cpp_bin_float.hpp", ("libboost1.81-dev",), ("libboost-headers",)
)

ONNX_RUNTIME = Library(
    "ONNX Runtime", "onnxruntime/onnxruntime_ep_c_api.h", (), ("onnxruntime-cpp=1.24.*=*cpu",)
)


def compiler() -> str:
    name = os.environ.get("CXX", "c++")
    if not shutil.which(name):
        raise DevError(
            f"the C++ compiler {name} was not found. Install GCC or Clang (build-essential on "
            "Debian and Ubuntu, `xcode-select --install` on macOS), or name one in CXX."
        )
    return name


def provide(library: Library) -> None:
    """Lets every CMake run from here on find `library`, or leaves CMake to its own means."""
    folder = PACKAGES / library.name.lower().replace(" ", "")
    if not _is_complete(folder):
        if _compiler_finds(library.header):
            return
        # Debian's first: its libraries were built for the system's own C++ runtime.
        sources: list[Callable[[], None]] = []
        if library.debian and shutil.which("apt-get"):
            sources.append(lambda: unpack_debian(folder, library.debian))
        if shutil.which("micromamba"):
            sources.append(lambda: unpack_conda(folder, "--no-deps", *library.conda))
        if not any(fetch(library.name, folder, source) for source in sources):
            print(f"No package of {library.name} could be had; leaving it to CMake.")
            return
    prefix = folder / "usr" if (folder / "usr").is_dir() else folder
    paths = filter(None, (os.environ.get("CMAKE_PREFIX_PATH"), str(prefix)))
    os.environ["CMAKE_PREFIX_PATH"] = os.pathsep.join(paths)


def onednn_variables() -> dict[str, str]:
    """Offers `normkit bench` conda-forge's OpenMP build, where micromamba can fetch it."""
    if "NORMKIT_BENCH_ONEDNN" in os.environ:
        return {}
    folder = PACKAGES / "onednn"
    if shutil.which("micromamba"):
        fetch("oneDNN", folder, lambda: unpack_conda(folder, "onednn=3.*=omp*"))
    variables = {}
    if library := min(folder.glob("lib/libdnnl.*"), default=None):
        variables["NORMKIT_BENCH_ONEDNN"] = str(library)
    # It needs a newer C++ runtime than the system's, which NumPy would load first.
    if (runtime := folder / "lib" / "libstdc++.so.6").exists():
        variables["LD_PRELOAD"] = f"{runtime} {os.environ.get('LD_PRELOAD', '')}".strip()
    return variables


def fetch(name: str, folder: Path, fill: Callable[[], None]) -> bool:
    """Fills `folder` unless an earlier run did. Returns False, and says why, if that fails."""
    with exclusively(folder.name):
        return _is_complete(folder) or _fetch_afresh(name, folder, fill)


def _fetch_afresh(name: str, folder: Path, fill: Callable[[], None]) -> bool:
    announce(f"Fetching {name} into .dev/packages")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        fill()
    except DevError as error:
        shutil.rmtree(folder, ignore_errors=True)
        print(error, flush=True)
        return False
    (folder / ".complete").touch()
    return True


def _is_complete(folder: Path) -> bool:
    return (folder / ".complete").exists()


def _compiler_finds(header: str) -> bool:
    probe = f"#if __has_include(<{header}>)\nheader_found\n#endif\n"
    return "header_found" in capture(compiler(), "-E", "-x", "c++", "-", stdin=probe)


@exclusively("apt")
def unpack_debian(
    folder: Path, names: tuple[str, ...], *, dependencies: Literal["missing", "all"] | None = None
) -> None:
    """A compiler needs all its dependencies, since it looks for its parts only beside itself."""
    # With package lists of its own, apt works for any user and changes nothing on the system.
    cache = DEV / "cache" / "apt"
    (cache / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    apt = ("apt-get", "-o", f"Dir::State::Lists={cache / 'lists'}", "-o", f"Dir::Cache={cache}")
    capture(*apt, "update")
    if dependencies:
        bare = ("-o", f"Dir::State::status={os.devnull}") if dependencies == "all" else ()
        plan = capture(*apt, *bare, "install", "--simulate", "--no-install-recommends", *names)
        needed = (line.split()[1] for line in plan.splitlines() if line.startswith("Inst "))
        # The C library must be the one that the system's loader belongs to.
        names = tuple(name for name in dict.fromkeys((*names, *needed)) if name != "libc6")
    folder.mkdir(parents=True)
    capture(*apt, "download", *names, cwd=folder)
    for archive in sorted(folder.glob("*.deb")):
        capture("dpkg-deb", "--extract", archive, folder)
        archive.unlink()


def write_launcher(
    folder: Path, name: str, *command: str | Path, libraries: Iterable[Path] = ()
) -> Path:
    """A script that runs a program of Debian's with the libraries that were unpacked beside it."""
    patterns = ("lib/*-linux-*", "usr/lib/*-linux-*")
    unpacked = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    search_path = shlex.quote(":".join(map(str, (*libraries, *unpacked))))
    launcher = folder / "launcher" / name
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH={search_path} exec {shlex.join(map(str, command))} "$@"\n'
    )
    launcher.chmod(0o755)
    return launcher


@exclusively("micromamba")
def unpack_conda(folder: Path, *arguments: str) -> None:
    places = ("--root-prefix", DEV / "cache" / "micromamba", "--prefix", folder)
    channel = ("--override-channels", "--channel", "conda-forge")
    capture("micromamba", "create", "--yes", "--quiet", *places, *channel, *arguments)
