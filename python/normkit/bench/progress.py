"""What standard error shows while the benchmark runs."""

from __future__ import annotations

import logging
import sys

from normkit.bench.interfaces import LOG
from normkit.bench.results import Result
from normkit.bench.tables import format_ratio


def be_verbose() -> None:
    if not LOG.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        LOG.addHandler(handler)
    LOG.setLevel(logging.DEBUG)


def show_stage(label: str, stage: str) -> None:
    if LOG.isEnabledFor(logging.DEBUG):
        LOG.debug("%s: %s", label, stage)
    elif sys.stderr.isatty():
        print(f"\r\x1b[K{label}: {stage}", end="", file=sys.stderr, flush=True)


def show_outcome(label: str, result: Result) -> None:
    if result.failure:
        outcome = f"FAILED: {result.failure}"
    else:
        outcome = f"{format_ratio(result.normkit_of_copy)} of a copy's speed"
        if result.best_peer():
            outcome += f", {format_ratio(result.speedup())}× the best peer"
        outcome += "".join(f", {name} {time:.1f} µs" for name, time in result.passes.items())
    show_line(f"{label}: {outcome}")


def show_line(line: str) -> None:
    erase_stage = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase_stage}{line}", file=sys.stderr, flush=True)
