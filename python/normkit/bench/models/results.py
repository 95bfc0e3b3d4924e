"""What a run of models found, as JSON and as text."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from normkit.bench.chart import Row, draw_bars
from normkit.bench.models.catalog import BASELINES, COMPILED_MODES
from normkit.bench.results import geometric_mean
from normkit.bench.tables import format_figure, format_ratio, format_table

SPEEDUP_TITLES = "patched, × eager", "patched, × Inductor", '`backend="normkit"`, × Inductor'


@dataclass
class Run:
    """One model in one mode."""

    #: Microseconds a step in each round.
    rounds: list[float] = field(default_factory=list)
    failure: str | None = None
    #: The output's distance from float32's, as a share of its length.
    error: float | None = None
    #: The first step's time, in a compiled mode.
    compile_seconds: float | None = None
    #: Whether Inductor found a graph in its cache, and so compiled less.
    was_cached: bool = False
    #: The norms that normkit took and left.
    report: list[str] = field(default_factory=list)


def result_of(name: str, summary: str, runs: Mapping[str, Run]) -> dict[str, Any]:
    """A model's entry in the JSON."""
    times = {mode: statistics.median(run.rounds) for mode, run in runs.items() if run.rounds}
    speedups = {
        mode: times[baseline] / times[mode]
        for mode, baseline in BASELINES.items()
        if mode in times and baseline in times
    }
    modes = {mode: {**asdict(run), "microseconds": times.get(mode)} for mode, run in runs.items()}
    return {"name": name, "summary": summary, "modes": modes, "speedups": speedups}


def mean_speedups(results: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Over the whole models, and so without the small calls."""
    whole = [each["speedups"] for each in results if not each["name"].startswith("small-")]
    return {mode: geometric_mean(each.get(mode) for each in whole) for mode in BASELINES}


def format_results(results: Sequence[Mapping[str, Any]]) -> str:
    header = ["model", "eager ms", SPEEDUP_TITLES[0], "Inductor ms", *SPEEDUP_TITLES[1:]]
    rows = [_row(each["name"], each["speedups"], each["modes"]) for each in results]
    rows.append(_row("geometric mean of the models", mean_speedups(results), {}))
    compile_rows = [
        [each["name"], *(_compile_time(each["modes"].get(mode)) for mode in COMPILED_MODES)]
        for each in results
        if set(each["modes"]) & set(COMPILED_MODES)
    ]
    sections = [format_table(header, rows)]
    if compile_rows:
        header = ["model", "Inductor", "patched", '`backend="normkit"`']
        sections += ["Seconds to compile:", format_table(header, compile_rows)]
    return "\n\n".join(sections)


def _row(name: str, speedups: Mapping[str, Any], modes: Mapping[str, Any]) -> list[str]:
    times = (modes.get(mode, {}).get("microseconds") for mode in ("eager", "inductor"))
    eager, inductor = (format_figure(time and time / 1000) for time in times)
    patched, *compiled = (format_ratio(speedups.get(mode)) for mode in BASELINES)
    return [name, eager, patched, inductor, *compiled]


def _compile_time(run: Mapping[str, Any] | None) -> str:
    if not (run and run["compile_seconds"]):
        return "-"
    return f"{run['compile_seconds']:.1f}{' (cached)' if run['was_cached'] else ''}"


def draw_results(results: Sequence[Mapping[str, Any]], headline: str) -> str:
    named = {each["name"]: each["speedups"] for each in results}
    named["geometric mean"] = mean_speedups(results)
    rows = [Row(name, each.get("patched"), each.get("normkit")) for name, each in named.items()]
    legend = "patched, beside eager", 'backend="normkit", beside Inductor'
    return draw_bars("Speed of a whole step (longer is faster)", headline, legend, "PyTorch", rows)
