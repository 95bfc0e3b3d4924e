"""The parts of the library that take minutes to compile, and which of them a command needs."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from scripts.shell import capture

#: The flag that the system shows for each, best first. On AArch64 the baseline is NEON.
_INSTRUCTION_SETS = {"avx512": "avx512bw", "avx2": "avx2", "baseline": ""}
BACKENDS = ("cuda", "webgpu")
ALL = (*_INSTRUCTION_SETS, *BACKENDS, "onnxruntime")


@cache
def runnable_instruction_sets() -> tuple[str, ...]:
    """This processor's, best first."""
    if platform.machine() != "x86_64":
        return ("baseline",)
    if sys.platform == "darwin":
        flags = capture("sysctl", "machdep.cpu").lower()
    else:
        flags = Path("/proc/cpuinfo").read_text()
    return tuple(name for name, flag in _INSTRUCTION_SETS.items() if flag in flags)


def with_an_instruction_set(chosen: Collection[str]) -> tuple[str, ...]:
    """Adds this processor's best, unless one that it can run is chosen."""
    runnable = runnable_instruction_sets()
    added = None if set(chosen) & set(runnable) else runnable[0]
    return tuple(name for name in ALL if name in chosen or name == added)


def named_in(words: Iterable[str]) -> set[str]:
    """The parts that a filter, a path or a pytest expression mentions, except after "not"."""
    text = re.sub(r"\bnot +(\(.*?\)|\S+)", "", " ".join(words).lower())
    return {name for name in ALL if name in text}


def kernel_options(chosen: Collection[str]) -> dict[str, str]:
    return {
        f"NORMKIT_{name.upper()}": "ON" if name in chosen else "OFF" for name in _INSTRUCTION_SETS
    }
