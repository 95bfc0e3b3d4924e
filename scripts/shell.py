"""Where things are, and how ./dev runs other programs."""

from __future__ import annotations

import fcntl
import os
import shlex
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEV = ROOT / ".dev"
IN_CI = os.environ.get("CI") == "true"
_START = time.monotonic()


class DevError(Exception):
    """Ends the command with a message."""


def announce(step: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _START), 60)
    print(f"==> [{minutes}:{seconds:02}] {step}", flush=True)


@contextmanager
def exclusively(resource: str) -> Iterator[None]:
    """Lets several commands run at once, of which only one sets a thing up."""
    (DEV / "locks").mkdir(parents=True, exist_ok=True)
    with (DEV / "locks" / resource).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def jobs() -> int:
    """How many compilers or tests to run at once."""
    if limit := os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL"):
        return int(limit)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def put_on_path(folder: Path) -> None:
    """For every program that is started afterwards."""
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def status_of(*command: str | Path, env: Mapping[str, str] | None = None) -> int:
    """Runs a command with its output shown. `env` adds to the environment."""
    try:
        return subprocess.run(command, cwd=ROOT, env={**os.environ, **(env or {})}).returncode
    except FileNotFoundError:
        raise DevError(f"{command[0]} is not installed") from None


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    """As status_of, but the command must succeed."""
    if status := status_of(*command, env=env):
        raise DevError(f"this ended with status {status}: {shlex.join(map(str, command))}")


def capture(
    *command: str | Path, cwd: Path = ROOT, stdin: str = "", env: Mapping[str, str] | None = None
) -> str:
    """Runs a command quietly and returns its output, which is shown only if it fails."""
    variables = {**os.environ, **(env or {})}
    try:
        result = subprocess.run(
            command, cwd=cwd, env=variables, input=stdin, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise DevError(f"{command[0]} is not installed") from None
    if result.returncode:
        output = (result.stdout + result.stderr).strip()
        raise DevError(f"this failed: {shlex.join(map(str, command))}\n{output}")
    return result.stdout
