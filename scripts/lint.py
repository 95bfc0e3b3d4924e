"""./dev lint."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts import build, cuda_toolkit, environment
from scripts.shell import DEV, ROOT, DevError, announce, capture, jobs, status_of

_SOURCES = (".c", ".cpp", ".cu")
_HEADERS = (".h", ".hpp", ".cuh")


def lint(paths: Sequence[str]) -> None:
    environment.require(*environment.LINT, *environment.BUILD)
    files = _project_files(paths)
    python = [file for file in files if file.endswith((".py", ".pyi")) or file == "dev"]
    native = [file for file in files if file.endswith(_SOURCES + _HEADERS)]
    if not python and not native:
        raise DevError(f"no source file is in {', '.join(paths)}")

    checks: dict[str, tuple[str, ...]] = {}
    if python:
        checks["ruff check"] = ("ruff", "check", *python)
        checks["ruff format"] = ("ruff", "format", "--diff", *python)
        checks["mypy"] = ("mypy",)
    if native:
        checks["clang-format"] = ("clang-format", "--dry-run", "--Werror", *native)
    failed = []
    for name, command in checks.items():
        announce(name)
        if status_of(*command):
            failed.append(name)
    sources = [file for file in native if file.endswith(_SOURCES)]
    if sources and not _clang_tidy(sources):
        failed.append("clang-tidy")
    if failed:
        raise DevError(f"{', '.join(failed)} found faults")
    print("No faults found.")


def _project_files(paths: Sequence[str]) -> list[str]:
    """Tracked files, and new ones that aren't ignored."""
    wanted = (Path(path).resolve() for path in paths)
    listing = capture("git", "ls-files", "-z", "-c", "-o", "--exclude-standard", "--", *wanted)
    return [file for file in listing.split("\0") if (ROOT / file).is_file()]


def _clang_tidy(sources: Sequence[str]) -> bool:
    nvcc = cuda_toolkit.nvcc()
    if not nvcc:
        print("Without nvcc's headers, clang-tidy leaves out src/cuda and every .cu file.")
        sources = [s for s in sources if not (s.endswith(".cu") or s.startswith("src/cuda/"))]
    folder = build.release(nvcc, tests=True).folder
    cuda_flags = _clang_cuda_flags(nvcc) if nvcc else []

    def check(source: str) -> bool:
        flags = ["--", *cuda_flags] if source.endswith(".cu") else ["-p", str(folder)]
        # The compile commands are GCC's, some of whose warning options Clang doesn't know.
        command = ("clang-tidy", "--quiet", "--extra-arg=-Wno-unknown-warning-option", source)
        try:
            capture(*command, *flags)
        except DevError as findings:
            print(findings, flush=True)
            return False
        return True

    announce(f"clang-tidy on {len(sources)} files and the headers that they include")
    with ThreadPoolExecutor(jobs()) as pool:
        return all(list(pool.map(check, sources)))


def _clang_cuda_flags(nvcc: Path) -> list[str]:
    """Clang can't read nvcc's options. Its host pass also parses the device code."""
    toolkit = nvcc.resolve().parent.parent
    includes = [toolkit / "include", *toolkit.glob("targets/*/include")]
    # Clang always includes this header of cuRAND, which a minimal toolkit lacks.
    stand_ins = DEV / "cache" / "clang-cuda"
    stand_ins.mkdir(parents=True, exist_ok=True)
    (stand_ins / "curand_mtgp32_kernel.h").touch()
    system = [*includes, *(folder / "cccl" for folder in includes), stand_ins]
    return [
        *("-x", "cuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}"),
        *("-std=c++20", "-Iinclude", "-Isrc", *(f"-isystem{folder}" for folder in system)),
    ]
