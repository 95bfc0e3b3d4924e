"""Compares one model's results and times with the plug-in and without."""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import normkit.onnxruntime
from normkit.bench.cpu import Cpu
from normkit.bench.interfaces import Array, UnavailableError, explain
from normkit.bench.plugin.inputs import make_feed
from normkit.bench.plugin.node_times import Profile, read_profile, unshared_microseconds
from normkit.bench.tables import format_ratio, format_table
from normkit.bench.timing import interleave

_FATAL_ONLY = 4  # Errors come back as exceptions, and needn't be logged as well.
_MOST_PROFILED_CALLS = 50


@dataclass(frozen=True)
class _Runner:
    """The model in the runtime, with the plug-in or without."""

    path: Path
    threads: int
    has_plugin: bool

    def open(self, profile_folder: str | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = _FATAL_ONLY
        if profile_folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(profile_folder) / "profile")
        if self.has_plugin:
            return normkit.onnxruntime.InferenceSession(self.path, options)
        return onnxruntime.InferenceSession(
            self.path, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )

    def loading_seconds(self) -> float:
        start = time.perf_counter()
        session = self.open()
        seconds = time.perf_counter() - start
        del session
        return seconds

    def profile(self, feed: Mapping[str, Array], calls: int) -> Profile:
        with tempfile.TemporaryDirectory() as folder:
            session = self.open(folder)
            for _ in range(calls):
                session.run(None, feed)
            return read_profile(Path(session.end_profiling()), calls)


@dataclass(frozen=True)
class _Trial:
    session: Any
    feed: dict[str, Array]
    outputs: list[Any]


def compare(
    path: Path, inputs: Path | None, lengths: Mapping[str, int], threads: int, seconds: float
) -> int:
    if not path.is_file():
        raise UnavailableError(f"{path} is not a file")
    runners = [_Runner(path, threads, has_plugin) for has_plugin in (False, True)]
    stock, own = (_try(runner, inputs, lengths) for runner in runners)
    if isinstance(own, Exception):
        if isinstance(stock, Exception):
            raise UnavailableError(f"{path} doesn't run: {explain(own)}")
        print(f"normkit onnx: it fails only with the plug-in: {explain(own)}", file=sys.stderr)
        return 1

    shapes = ", ".join(f"{name} {array.shape}" for name, array in own.feed.items())
    print(f"{path}, ONNX Runtime {onnxruntime.__version__}, {threads} threads\nInputs: {shapes}\n")
    print(_describe_taken(own.session), flush=True)
    if isinstance(stock, Exception):
        print(f"\nThe runtime alone can't run it: {explain(stock)}")
        print(f"With the plug-in it takes {_run_seconds([own], seconds)[0] * 1e6:.1f} µs.")
        return 0
    print(f"\n{_describe_difference(stock, own)}\n", flush=True)

    whole = _run_seconds([stock, own], seconds)
    calls = min(max(3, round(seconds / whole[0])), _MOST_PROFILED_CALLS)
    before, after = (runner.profile(own.feed, calls) for runner in runners)
    nodes = [unshared_microseconds(before, after), unshared_microseconds(after, before)]
    loading = [min(runner.loading_seconds() for _ in range(3)) for runner in runners]
    rows = [
        _row("the nodes that differ, µs", nodes, 1),
        _row("the whole model, µs", whole, 1e6),
        _row("creating the session, ms", loading, 1e3),
    ]
    print(format_table(["time of", "runtime", "with plug-in", "× runtime"], rows))
    return 0


def _try(runner: _Runner, inputs: Path | None, lengths: Mapping[str, int]) -> _Trial | Exception:
    try:
        session = runner.open()
        feed = make_feed(session.get_inputs(), inputs, lengths)
        return _Trial(session, feed, session.run(None, feed))
    except UnavailableError:
        raise
    except Exception as error:  # The runtime's errors have no base class of their own.
        return error


def _describe_taken(session: Any) -> str:
    try:
        groups = normkit.onnxruntime.taken_nodes(session)
    except RuntimeError:
        return "The runtime doesn't tell which nodes of this model normkit takes."
    names = defaultdict(list)
    for group in groups:
        names[" + ".join(op_type for _, op_type in group)].append(group[-1][0] or "(unnamed)")
    lines = [f"normkit takes {sum(map(len, groups))} nodes, as {len(groups)} kernels."]
    for operators, own in names.items():
        lines += [f"{len(own)} × {operators}", *(f"    {name}" for name in own)]
    return "\n".join(lines)


def _describe_difference(stock: _Trial, own: _Trial) -> str:
    lines = []
    for output, a, b in zip(own.session.get_outputs(), stock.outputs, own.outputs, strict=True):
        if not isinstance(a, np.ndarray) or a.dtype.kind not in "biuf":
            verdict = "not compared, as it is no tensor of numbers"
        elif a.shape != b.shape:
            verdict = f"shape {b.shape}, where the runtime gives {a.shape}"
        else:
            a, b = a.astype(np.float64), b.astype(np.float64)
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
            largest = np.abs(a[differs] - b[differs]).max(initial=0)
            verdict = (
                f"{largest:.3g}, in values up to {np.abs(a[np.isfinite(a)]).max(initial=0):.3g}"
            )
        lines.append(f"Largest difference in {output.name}: {verdict}")
    return "\n".join(lines)


def _run_seconds(trials: Sequence[_Trial], seconds: float) -> list[float]:
    calls = [partial(trial.session.run, None, trial.feed) for trial in trials]
    medians = []
    for rounds in interleave(dict(enumerate(Cpu(1).turn([c]) for c in calls)), seconds).values():
        if isinstance(rounds, Exception):
            raise rounds
        medians.append(statistics.median(rounds))
    return medians


def _row(label: str, times: Sequence[float], unit: float) -> list[str]:
    ratio = times[0] / times[1] if times[1] else None
    return [label, *(f"{each * unit:.1f}" for each in times), format_ratio(ratio)]
