"""`normkit onnx`: a model in ONNX Runtime, with the plug-in and without."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from normkit.bench.arguments import parse_count, parse_duration
from normkit.bench.interfaces import UnavailableError, explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("model", nargs="?", type=Path, help="an ONNX model")
    subject.add_argument(
        "--workloads", action="store_true", help="one-node models of the benchmark's CPU workloads"
    )
    parser.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="inputs by name; the others are random"
    )
    parser.add_argument(
        "--dim",
        type=_dimension,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the length of a dynamic axis (default: 1 for an input's first, 128 for others)",
    )
    parser.add_argument("--threads", type=parse_count, metavar="N", help="intra-op threads")
    parser.add_argument(
        "--seconds", type=parse_duration, metavar="S", help="time spent timing each session"
    )


def run(args: argparse.Namespace) -> int:
    """Returns 0, or 1 if the plug-in failed where the runtime didn't, or 2 for a bad request."""
    try:
        # Imported here so that the other commands need no runtime.
        import onnxruntime

        import normkit.onnxruntime

        normkit.onnxruntime.register(onnxruntime.SessionOptions())
    except (ImportError, RuntimeError) as error:
        return _refuse(error)
    threads = args.threads or normkit.get_num_threads()
    try:
        if args.workloads:
            from normkit.bench.plugin import workloads

            return workloads.compare(threads, args.seconds or 0.3)
        from normkit.bench.plugin import model

        return model.compare(args.model, args.inputs, dict(args.dim), threads, args.seconds or 1.0)
    except (ImportError, UnavailableError) as error:
        return _refuse(error)


def _refuse(error: Exception) -> int:
    print(f"normkit onnx: {explain(error)}", file=sys.stderr)
    return 2


def _dimension(text: str) -> tuple[str, int]:
    name, _, length = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} must be NAME=N")
    return name, parse_count(length)
