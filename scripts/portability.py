"""./dev portability: the CPU suite on other processors, compilers and releases of Highway."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scripts import build, toolchains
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
PROCESSORS = tuple(_MODELS)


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
    return outcomes


def test_if_possible() -> dict[str, Outcome]:
    if shutil.which("apt-get") and shutil.which("micromamba"):
        return test(None)
    return {"portability": (True, Counter({("portability", "needs apt-get and micromamba"): 1}))}


def _test(port: _Port) -> dict[str, Outcome]:
    model = _MODELS[port.processor]
    emulator = toolchains.emulator(port.processor, model) if port.is_tested else ()
    compilers = _COMPILERS[port.compiler](port.processor)
    built = build.ported(port.name, compilers, _highway(port.highway), emulator)
    built.compile("normkit_tests" if port.is_tested else "normkit")
    if not port.is_tested:
        return {}
    announce(f"Running the C++ tests of {port.name} on QEMU's {model}")
    outcomes = {f"emulated {port.processor}": ctest(built, "--label-exclude", "package|slow")}
    if port.processor == toolchains.HOST == "x86_64":
        announce("Running the tests of that build's AVX kernels on this processor")
        program = built.folder / "tests" / "normkit_tests"
        status = status_of(program, "--gtest_brief=1", "--gtest_filter=*avx*-Slow*:*Large*")
        outcomes["AVX"] = status == 0, Counter()
    return outcomes


def _highway(version: str) -> Path:
    folder = PACKAGES / f"highway-{version}"

    def fill() -> None:
        if version == _OLDEST_HIGHWAY:  # Debian 12's, which is why it is supported.
            unpack_debian(folder, (f"libhwy-dev={version}-*",))
        else:
            unpack_conda(folder, "--no-deps", f"libhwy={version}")

    if not fetch(f"Highway {version}", folder, fill):
        raise DevError(f"Highway {version} could not be fetched")
    return next(folder.glob("**/include/hwy")).parent
