"""./dev portability: the CPU suite on other processors, systems, compilers and Highways."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from scripts import build, environment, toolchains
from scripts.native_packages import PACKAGES, fetch, unpack_conda, unpack_debian
from scripts.outcomes import Outcome, ctest
from scripts.shell import DevError, announce, status_of

_OLDEST_HIGHWAY, _NEWEST_HIGHWAY = "1.0.3", "1.4.0"
_COMPILERS: dict[str, Callable[[str], toolchains.Compilers]] = {
    "clang": toolchains.clang_for,
    "gcc": toolchains.gcc_for,
}
# QEMU's models with the least of each architecture: ARMv8.0, and nothing past SSE3.
_MODELS = {"aarch64": "cortex-a53", "x86_64": "qemu64"}
_CPU_SUITE = ("--label-exclude", "package|slow|webgpu")
TARGETS = (*_MODELS, "windows", "macos")


@dataclass(frozen=True)
class _Port:
    processor: str
    compiler: str
    highway: str
    is_tested: bool = True

    @property
    def name(self) -> str:
        return f"{self.processor}-{self.compiler}-highway-{self.highway}"


# The other commands use the system's Highway, on x86-64 mostly, and with both compilers.
_PORTS = (
    _Port("x86_64", "gcc", _NEWEST_HIGHWAY),
    _Port("aarch64", "clang", _NEWEST_HIGHWAY),
    _Port("aarch64", "gcc", _OLDEST_HIGHWAY, is_tested=False),
)


def test(only: str | None) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    for port in _PORTS:
        if only in (None, port.processor):
            outcomes |= _test(port)
    if only in (None, "windows"):
        outcomes |= _test_windows()
    if only in (None, "macos"):
        outcomes |= _link_for_macos()
    return outcomes


def test_if_possible() -> dict[str, Outcome]:
    if shutil.which("apt-get") and shutil.which("micromamba"):
        return test(None)
    return {"portability": (True, Counter({("portability", "needs apt-get and micromamba"): 1}))}


def _test(port: _Port) -> dict[str, Outcome]:
    model = _MODELS[port.processor]
    options = _highway(port.highway)
    if port.is_tested:
        emulator = ";".join(map(str, toolchains.emulator(port.processor, model)))
        # The system is named even for this machine's processor, so that CTest uses the emulator.
        options |= {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_CROSSCOMPILING_EMULATOR": emulator}
    compilers = _COMPILERS[port.compiler](port.processor)
    built = build.ported(port.name, compilers, options, tests=port.is_tested)
    built.compile("normkit_tests" if port.is_tested else "normkit")
    if not port.is_tested:
        return {}
    announce(f"Running the C++ tests of {port.name} on QEMU's {model}")
    outcomes = {f"emulated {port.processor}": ctest(built, *_CPU_SUITE)}
    if port.processor == toolchains.HOST == "x86_64":
        announce("Running the tests of that build's AVX kernels on this processor")
        program = built.folder / "tests" / "normkit_tests"
        status = status_of(program, "--gtest_brief=1", "--gtest_filter=*avx*-Slow*:*Large*")
        outcomes["AVX"] = status == 0, Counter()
    return outcomes


def _test_windows() -> dict[str, Outcome]:
    if toolchains.HOST != "x86_64":
        return {"Windows": (True, Counter({("Windows", "needs an x86-64 machine for Wine"): 1}))}
    options = _every_part_but_cuda() | {
        "CMAKE_CROSSCOMPILING_EMULATOR": str(toolchains.wine()),
        # The kernels set their own level.
        "CMAKE_CXX_FLAGS_RELEASE": "-O1 -DNDEBUG",
    }
    built = build.ported("windows", toolchains.mingw(), options, tests=True).compile()
    announce("Running the C++ tests of Windows under Wine")
    return {"Windows": ctest(built, *_CPU_SUITE)}


def _link_for_macos() -> dict[str, Outcome]:
    options = _every_part_but_cuda() | {
        "NORMKIT_BOOST_INCLUDE_DIR": str(toolchains.boost_headers()),
        # Nothing of it can run here.
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_CXX_FLAGS_DEBUG": "-O0 -g0",
    }
    build.ported("macos", toolchains.zig_for_macos(), options, tests=True).compile()
    return {"macOS build": (True, Counter())}


def _every_part_but_cuda() -> dict[str, str]:
    environment.require(environment.WGPU)
    return _highway(_NEWEST_HIGHWAY) | {
        "NORMKIT_ONNXRUNTIME": build.plugin_setting(required=True),
        "NORMKIT_WEBGPU": "ON",
        "Python_EXECUTABLE": str(environment.PYTHON),  # Through which CMake finds wgpu's headers.
    }


def _highway(version: str) -> dict[str, str]:
    folder = PACKAGES / f"highway-{version}"

    def fill() -> None:
        if version == _OLDEST_HIGHWAY:  # Debian 12's, which is why it is supported.
            unpack_debian(folder, (f"libhwy-dev={version}-*",))
        else:
            unpack_conda(folder, "--no-deps", f"libhwy={version}")

    if not fetch(f"Highway {version}", folder, fill):
        raise DevError(f"Highway {version} could not be fetched")
    return {"NORMKIT_HIGHWAY_INCLUDE_DIR": str(next(folder.glob("**/include/hwy")).parent)}
