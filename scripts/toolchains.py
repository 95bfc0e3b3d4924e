"""Clang, compilers for other processors and systems, and what runs their programs."""

from __future__ import annotations

import functools
import os
import platform
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from scripts import environment
from scripts.native_packages import BOOST, PACKAGES, fetch, unpack_debian, write_launcher
from scripts.shell import DEV, IN_CI, DevError, capture

HOST = platform.machine()
_CLANG = 19
_MINGW = "x86_64-w64-mingw32"
# It is Clang 15 with libc++ 15. Xcode 15's are a little newer, but lack parts of Clang 16.
_ZIG = "ziglang==0.10.1.post1"
_FUZZER_PROBE = """
static_assert(__clang_major__ >= 16);
extern "C" int LLVMFuzzerTestOneInput(const unsigned char*, __SIZE_TYPE__) { return 0; }
"""
NO_CLANG = "needs Clang 16 or newer with libFuzzer on PATH, or apt-get, which fetches it"


@dataclass(frozen=True)
class Compilers:
    c: Path
    cxx: Path
    processor: str = HOST
    system: str = "Linux"
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, str]:
        """For CMake."""
        options = {"CMAKE_C_COMPILER": str(self.c), "CMAKE_CXX_COMPILER": str(self.cxx)}
        if (self.processor, self.system) != (HOST, "Linux"):
            options |= {"CMAKE_SYSTEM_NAME": self.system, "CMAKE_SYSTEM_PROCESSOR": self.processor}
        return options | dict(self.settings)


@functools.cache
def clang() -> Compilers | None:
    """One that has the sanitizers and libFuzzer. CI requires it."""
    if (found := _on_path("clang", "clang++")) and _has_fuzzer(found):
        return found
    folder = PACKAGES / "clang"
    if shutil.which("apt-get") and fetch("Clang", folder, lambda: _unpack_clang(folder)):
        launchers = folder / "launcher"
        # Without it a sanitizer's report has addresses in place of lines.
        for variable in ("ASAN_SYMBOLIZER_PATH", "TSAN_SYMBOLIZER_PATH"):
            os.environ.setdefault(variable, str(launchers / "llvm-symbolizer"))
        return Compilers(launchers / "clang", launchers / "clang++")
    if IN_CI:
        raise DevError(f"CI {NO_CLANG}")
    print("No Clang with libFuzzer could be had; the sanitizers will be the usual compiler's.")
    return None


def clang_for(processor: str) -> Compilers:
    """For another processor it borrows GCC's linker and libraries."""
    if not (native := clang()):
        raise DevError(f"this {NO_CLANG}")
    if processor == HOST:
        return native
    folder, triple = _cross_gcc(processor), _triple(processor)
    flags = (f"--target={triple}", f"--sysroot={folder}", f"--gcc-toolchain={folder / 'usr'}")
    linker = f"--ld-path={folder / 'launcher' / 'ld'}"
    # A command that only compiles has no use for the linker.
    quietly = ("--start-no-unused-arguments", linker, "--end-no-unused-arguments")
    c, cxx = (
        write_launcher(folder, at.name, at, *flags, *quietly) for at in (native.c, native.cxx)
    )
    return Compilers(c, cxx, processor)


def gcc_for(processor: str) -> Compilers:
    if processor != HOST:
        launchers = _cross_gcc(processor) / "launcher"
        return Compilers(launchers / "gcc", launchers / "g++", processor)
    if not (found := _on_path("gcc", "g++")):
        raise DevError("gcc and g++ must be on PATH")
    return found


def mingw() -> Compilers:
    programs = _mingw() / "usr" / "bin"
    c, cxx = (programs / f"{_MINGW}-{name}-posix" for name in ("gcc", "g++"))
    return Compilers(c, cxx, "x86_64", "Windows")


def zig_for_macos() -> Compilers:
    """Zig carries macOS's C headers and a linker for it, and so needs nothing of Apple's."""
    folder = PACKAGES / "zig"
    if not fetch("Zig", folder, lambda: environment.pip_install("--target", str(folder), _ZIG)):
        raise DevError("Zig could not be fetched")
    cache = (f"ZIG_{kind}_CACHE_DIR={DEV / 'cache' / 'zig'}" for kind in ("GLOBAL", "LOCAL"))
    zig: tuple[str | Path, ...] = ("env", *cache, folder / "ziglang" / "zig")
    # This libc++ hides the algorithms of ranges, which Xcode 15's has.
    flags = (
        "-target",
        "aarch64-macos.11",
        "-fno-sanitize=undefined",
        "-D_LIBCPP_ENABLE_EXPERIMENTAL",
    )
    c, cxx = (write_launcher(folder, name, *zig, name, *flags) for name in ("cc", "c++"))
    settings = {
        "CMAKE_AR": str(write_launcher(folder, "ar", *zig, "ar")),
        "CMAKE_RANLIB": str(write_launcher(folder, "ranlib", *zig, "ranlib")),
        # CMake insists on one, which only installing a shared library would run.
        "CMAKE_INSTALL_NAME_TOOL": "false",
        "CMAKE_MODULE_LINKER_FLAGS": "-shared",  # Zig makes no bundles.
        # Zig has a cache of its own.
        "CMAKE_C_COMPILER_LAUNCHER": "",
        "CMAKE_CXX_COMPILER_LAUNCHER": "",
    }
    return Compilers(c, cxx, "arm64", "Darwin", settings)


def wine() -> Path:
    """Runs a program of MinGW's."""
    folder = _from_debian("Wine", "wine", _unpack_wine)
    # The compiler's runtime, and the zlib that Wine needs.
    libraries = (
        *_mingw().glob(f"usr/lib/gcc/{_MINGW}/*-posix"),
        *(package / "usr" / _MINGW / "lib" for package in (_mingw(), folder)),
    )
    variables = {
        "WINEPREFIX": DEV / "build" / "wine",
        "WINEPATH": ";".join(f"Z:{path}" for path in libraries),
        "WINEDEBUG": "-all",
        # Or it would offer to download .NET and a browser, and a crash would wait for a click.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
    }
    settings = (f"{name}={value}" for name, value in variables.items())
    return write_launcher(
        folder, "wine", "env", *settings, folder / "usr" / "lib" / "wine" / "wine64"
    )


def emulator(processor: str, model: str) -> tuple[str | Path, ...]:
    """The command that runs a program on QEMU's `model`, where any other instruction faults."""
    folder = _from_debian("QEMU", "qemu", lambda to: unpack_debian(to, ("qemu-user-static",)))
    command = (folder / "usr" / "bin" / f"qemu-{processor}-static", "-cpu", model)
    if processor == HOST:
        return command
    return (*command, "-L", _cross_gcc(processor) / "usr" / _triple(processor))


def googletest_source() -> Path:
    folder = _from_debian(
        "GoogleTest's source", "googletest-source", lambda to: unpack_debian(to, ("googletest",))
    )
    return folder / "usr" / "src" / "googletest"


def boost_headers() -> Path:
    """Never the system's, which would bring this machine's C headers along."""
    folder = _from_debian("Boost", "boost", lambda to: unpack_debian(to, BOOST.debian))
    return folder / "usr" / "include"


def _triple(processor: str) -> str:
    return f"{processor}-linux-gnu"


def _on_path(c: str, cxx: str) -> Compilers | None:
    c_path, cxx_path = shutil.which(c), shutil.which(cxx)
    return Compilers(Path(c_path), Path(cxx_path)) if c_path and cxx_path else None


def _has_fuzzer(compilers: Compilers) -> bool:
    command = (compilers.cxx, "-std=c++20", "-fsanitize=address,fuzzer", "-o", os.devnull)
    try:
        capture(*command, "-x", "c++", "-", stdin=_FUZZER_PROBE)
    except DevError:
        return False
    return True


def _unpack_clang(folder: Path) -> None:
    names = (f"clang-{_CLANG}", f"libclang-rt-{_CLANG}-dev", f"llvm-{_CLANG}")
    unpack_debian(folder, names, dependencies="all")
    for name in ("clang", "clang++", "llvm-symbolizer"):
        write_launcher(folder, name, folder / "usr" / "lib" / f"llvm-{_CLANG}" / "bin" / name)


def _unpack_wine(folder: Path) -> None:
    unpack_debian(folder, ("wine64", "libz-mingw-w64"), dependencies="missing")
    # In place of a script that looks for it only in /usr.
    server = folder / "usr" / "lib" / "wine" / "wineserver64"
    server.replace(server.with_name("wineserver"))


def _cross_gcc(processor: str) -> Path:
    triple = _triple(processor)

    def unpack(folder: Path) -> None:
        unpack_debian(folder, (f"g++-{triple.replace('_', '-')}",), dependencies="all")
        for name in ("gcc", "g++", "ld"):
            program = folder / "usr" / "bin" / f"{triple}-{name}"
            write_launcher(folder, name, program, f"--sysroot={folder}")

    return _from_debian(f"GCC for {processor}", f"gcc-{processor}", unpack)


def _mingw() -> Path:
    names = ("g++-mingw-w64-x86-64-posix",)
    return _from_debian(
        "MinGW-w64", "mingw", lambda to: unpack_debian(to, names, dependencies="all")
    )


def _from_debian(name: str, folder_name: str, unpack: Callable[[Path], None]) -> Path:
    folder = PACKAGES / folder_name
    if not (shutil.which("apt-get") and fetch(name, folder, lambda: unpack(folder))):
        raise DevError(f"{name} comes from Debian's packages, and apt-get could not fetch it")
    return folder
