"""`normkit sweep`: one operator at every kind of width, in search of cliffs in its speed."""

from __future__ import annotations

import argparse
from pathlib import Path

from normkit.bench.arguments import DTYPES, add_common_arguments, parse_count, parse_duration

AXES = ("last", "first")
DEFAULT_MEBIBYTES = {"cpu": 64, "cuda": 128}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, list(DEFAULT_MEBIBYTES), "eager")
    parser.add_argument(
        "--op",
        choices=("layer_norm", "rms_norm", "lp_normalize"),
        default="layer_norm",
        help="default: layer_norm",
    )
    parser.add_argument("--dtype", choices=DTYPES, nargs="+", default=DTYPES, help="default: all")
    parser.add_argument("--axis", choices=AXES, nargs="+", default=AXES, help="default: both")
    parser.add_argument(
        "--mebibytes",
        type=parse_count,
        metavar="N",
        help="the size of x, which should exceed the cache (default: 64 on cpu, 128 on cuda)",
    )
    parser.add_argument(
        "--seconds",
        type=parse_duration,
        default=0.005,
        metavar="S",
        help="time spent timing each implementation at each width (default: 0.005)",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write a chart as SVG")
    parser.add_argument(
        "--load",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="report on the JSON of earlier sweeps, and measure nothing",
    )


def run(args: argparse.Namespace) -> int:
    """Returns 0, or 1 if it finds a fault of normkit's, or 2 if the request can't be met."""
    # Imported here so that the other commands don't pay for it.
    from normkit.bench.sweep import command

    return command.run(args)
