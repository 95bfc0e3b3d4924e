"""./dev lint."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts import build, changes, cuda_toolkit, environment, native_packages, node, rust
from scripts.shell import DEV, IN_CI, ROOT, DevError, announce, capture, jobs, status_of

_SOURCES = (".c", ".cpp", ".cu")
_HEADERS = (".h", ".hpp", ".cuh")
_SCRIPTS = (".js", ".mjs", ".ts")
_BESIDE_SCRIPTS = (".css", ".html", ".json")
_NO_OUTPUT = ("--noEmit", "--emitDeclarationOnly", "false")
_TYPESCRIPT_PROJECTS = ("js", "js/demo", "js/bench")
_RELEASES = {"linux": "x86_64,aarch64", "macos": "arm64", "windows": "AMD64"}
# A change to one of these can find faults in any file.
_SETTINGS = {".clang-format", ".clang-tidy", "ruff.toml", "js/.prettierrc", "js/eslint.config.js"}
# The release build doesn't compile these, so there is no compile command to read.
_OWN_FLAGS = {
    "js/core/": ("-std=c++20", "-Iinclude", "-Isrc"),
    "src/platform/wasm.cpp": ("-std=c++20", "-Iinclude", "-Isrc"),
    "tests/fuzz/": ("-std=c++20", "-Iinclude"),
    "tests/python/": ("-std=c11",),
}


def lint(paths: Sequence[str], *, everything: bool) -> None:
    environment.require(*environment.LINT, *environment.BUILD)
    files = changes.project_files(paths)
    if not (paths or everything):
        files = _affected(files)
        announce(f"Checking the {len(files)} files that a change affects; --all checks every file")
    python = [file for file in files if file.endswith((".py", ".pyi")) or file == "dev"]
    native = [file for file in files if file.endswith(_SOURCES + _HEADERS)]
    web = [f for f in files if f.startswith("js/") and f.endswith(_SCRIPTS + _BESIDE_SCRIPTS)]
    crates = any(file.startswith("rust/") for file in files)
    releases = any(file.startswith(".github/") or file == "pyproject.toml" for file in files)
    if paths and not (python or native or web or crates or releases):
        raise DevError(f"no source file is in {', '.join(paths)}")

    checks: dict[str, tuple[str, ...]] = {}
    if python:
        checks["ruff check"] = ("ruff", "check", *python)
        checks["ruff format"] = ("ruff", "format", "--diff", *python)
        checks["mypy"] = ("mypy",)
    if native:
        checks["clang-format"] = ("clang-format", "--dry-run", "--Werror", *native)
    if web:
        checks |= _javascript_checks(web)
    if crates:
        checks |= rust.checks()
    if releases:
        checks |= _release_checks()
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


def _affected(files: list[str]) -> list[str]:
    changed = changes.changed_files()
    if changed & _SETTINGS:
        return files
    headers, sources = ([f for f in files if f.endswith(kind)] for kind in (_HEADERS, _SOURCES))
    affected = changed | changes.includers(changed, headers, sources)
    return [file for file in files if file in affected]


def _javascript_checks(files: Sequence[str]) -> dict[str, tuple[str, ...]]:
    node.require()
    ignored = "--ignore-path=js/.prettierignore"
    checks = {"prettier": (node.tool("prettier"), "--check", "--log-level=warn", ignored, *files)}
    if scripts := [file for file in files if file.endswith(_SCRIPTS)]:
        for project in _TYPESCRIPT_PROJECTS:
            if (ROOT / project / "tsconfig.json").exists():
                checks[f"tsc in {project}"] = (node.tool("tsc"), "--project", project, *_NO_OUTPUT)
        checks["eslint"] = (node.tool("eslint"), "--max-warnings=0", *scripts)
    return checks


def _release_checks() -> dict[str, tuple[str, ...]]:
    environment.require(environment.CIBUILDWHEEL)
    # It reads its settings to list what it would build.
    listing = ("cibuildwheel", "--print-build-identifiers", "--platform")
    checks: dict[str, tuple[str, ...]] = {
        f"cibuildwheel on {name}": (*listing, name, "--archs", processors)
        for name, processors in _RELEASES.items()
    }
    folder = native_packages.PACKAGES / "actionlint"
    if shutil.which("actionlint"):
        return checks | {"actionlint": ("actionlint",)}
    if shutil.which("micromamba") and native_packages.fetch(
        "actionlint", folder, lambda: native_packages.unpack_conda(folder, "actionlint")
    ):
        return checks | {"actionlint": (str(folder / "bin" / "actionlint"),)}
    if IN_CI:
        raise DevError("CI must check the workflows, but there is no actionlint")
    print("Without actionlint or micromamba, the workflows are not checked.")
    return checks


def _clang_tidy(sources: Sequence[str]) -> bool:
    # These need Windows' headers. ./dev portability compiles them, with warnings as errors.
    sources = [source for source in sources if not source.startswith("src/platform/windows/")]
    flags = {
        source: ["--", *own]
        for source in sources
        for folder, own in _OWN_FLAGS.items()
        if source.startswith(folder)
    }
    if built := [source for source in sources if source not in flags]:
        flags |= _flags_from_build(built)

    def check(source: str) -> bool:
        # The compile commands are GCC's, some of whose warning options Clang doesn't know.
        command = ("clang-tidy", "--quiet", "--extra-arg=-Wno-unknown-warning-option", source)
        try:
            capture(*command, *flags[source])
        except DevError as findings:
            print(findings, flush=True)
            return False
        return True

    announce(f"clang-tidy on {len(flags)} files and the headers that they include")
    with ThreadPoolExecutor(jobs()) as pool:
        return all(list(pool.map(check, flags)))


def _flags_from_build(sources: Sequence[str]) -> dict[str, list[str]]:
    nvcc = cuda_toolkit.nvcc()
    if not nvcc:
        print("Without nvcc's headers, clang-tidy leaves out src/cuda and every .cu file.")
        sources = [s for s in sources if not (s.endswith(".cu") or s.startswith("src/cuda/"))]
    folder = build.release(nvcc, tests=True).folder
    # A file that is newer than the last configuration would have no command.
    capture("cmake", "--build", folder, "--target", "build.ninja")
    recorded = ["-p", str(_one_command_each(folder))]
    cuda = ["--", *_clang_cuda_flags(nvcc)] if nvcc else []
    return {source: cuda if source.endswith(".cu") else recorded for source in sources}


def _one_command_each(folder: Path) -> Path:
    """clang-tidy would check a kernel once for each instruction set. The widest is listed first."""
    name, kept = "compile_commands.json", folder / "clang-tidy"
    commands = {entry["file"]: entry for entry in json.loads((folder / name).read_text())[::-1]}
    kept.mkdir(exist_ok=True)
    (kept / name).write_text(json.dumps(list(commands.values())))
    return kept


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
