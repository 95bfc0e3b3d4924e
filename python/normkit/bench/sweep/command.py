"""Runs `normkit sweep` from its parsed arguments."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

from normkit.bench.cpu import Cpu
from normkit.bench.cuda import Cuda
from normkit.bench.files import claim, write_json
from normkit.bench.interfaces import UnavailableError, explain
from normkit.bench.progress import show_line, show_stage
from normkit.bench.results import NORMKIT, geometric_mean
from normkit.bench.session import Session
from normkit.bench.sweep import DEFAULT_MEBIBYTES
from normkit.bench.sweep.chart import draw_chart
from normkit.bench.sweep.measure import Sweeper
from normkit.bench.sweep.series import Series, Sweep
from normkit.bench.tables import format_missing_peers, format_notes, format_ratio, format_table


def run(args: argparse.Namespace) -> int:
    try:
        if args.load and args.json:
            raise UnavailableError("--load measures nothing, so it takes no --json")
        sweeps = [_load(path) for path in args.load or ()]
        claim(args.json, args.chart)
        sweeps = sweeps or [_measure(args)]
    except (UnavailableError, OSError, MemoryError) as error:
        print(f"normkit sweep: {error}", file=sys.stderr)
        return 2
    if args.chart:
        args.chart.write_text(draw_chart(sweeps), encoding="utf-8")
    print("\n\n".join(filter(None, (part for sweep in sweeps for part in _sections(sweep)))))
    return 1 if any(series.faults() for sweep in sweeps for series in sweep.series) else 0


def _load(path: Path) -> Sweep:
    try:
        return Sweep.from_json(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError) as error:
        raise UnavailableError(f"{path} is not the JSON of a sweep: {explain(error)}") from error


def _measure(args: argparse.Namespace) -> Sweep:
    session, mebibytes = Session(args), args.mebibytes or DEFAULT_MEBIBYTES[args.device]
    sweep = Sweep(**vars(session.setting), op=args.op, mebibytes=mebibytes, seconds=args.seconds)
    device = cast("Cpu | Cuda", session.device)
    for dtype in dict.fromkeys(args.dtype):
        try:
            sweeper = Sweeper(device, args.op, dtype, mebibytes, args.seconds)
        except Exception as error:
            raise UnavailableError(f"{dtype}: {explain(error)}") from error
        for axis in dict.fromkeys(args.axis):
            label = _label(Series(dtype, axis))
            series = sweeper.measure(axis, session.peers, partial(show_stage, label))
            show_line(f"{label}: {len(series.faults())} faults")
            sweep.series.append(series)
            write_json(args.json, sweep.to_json())
        del sweeper  # Before the next takes as much memory again.
    return sweep


def _label(series: Series) -> str:
    return f"{series.dtype}, {series.axis} axis"


def _sections(sweep: Sweep) -> Iterator[str]:
    yield f"{sweep.headline()}: {sweep.op} of {sweep.mebibytes} MiB, as a share of a copy's speed"
    header = ["series", "widths", "geometric mean", "slowest", "at width", "10× rows", "faults"]
    yield format_table(header, map(_row, sweep.series))
    untimed = {
        _label(series): [
            f"{name}: {why}"
            for name, reasons in series.untimed.items()
            if name != NORMKIT
            for why in dict.fromkeys(reasons.values())
        ]
        for series in sweep.series
    }
    yield format_notes("Peers not timed at some widths", untimed)
    yield format_missing_peers(sweep.missing_peers)
    yield format_notes("Faults", {_label(series): series.faults() for series in sweep.series})


def _row(series: Series) -> list[str]:
    speeds = series.of_copy[NORMKIT]
    slowest = min(speeds, key=speeds.__getitem__, default=0)
    return [
        _label(series),
        str(len(speeds)),
        format_ratio(geometric_mean(speeds.values())),
        format_ratio(speeds.get(slowest)),
        str(slowest or "-"),
        format_ratio(max((each.normkit for each in series.scaling), default=None)),
        str(len(series.faults())),
    ]
