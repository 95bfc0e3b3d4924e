"""Runs `normkit bench` from its parsed arguments."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import platform
import sys
from collections.abc import Mapping
from functools import partial

import numpy as np

import normkit
from normkit.bench import workloads
from normkit.bench.arguments import DEFAULT_SECONDS
from normkit.bench.chart import draw_chart
from normkit.bench.cpu import Cpu, processor_name
from normkit.bench.cuda import open_cuda
from normkit.bench.interfaces import Device, Peer, UnavailableError, Workload, explain
from normkit.bench.measure import measure
from normkit.bench.peers import open_peer
from normkit.bench.results import NORMKIT, Report, Result
from normkit.bench.tables import format_left_out, format_ratio, format_report


def run(args: argparse.Namespace) -> int:
    try:
        chosen, left_out = workloads.choose(args)
        if args.list:
            _list(chosen, left_out)
            return 0
        for path in filter(None, (args.json, args.chart)):
            # A path that can't be written should fail now, not after the first workload.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("a").close()
        if args.threads:
            normkit.set_num_threads(args.threads)
        device = _open_device(args.device)
    except (UnavailableError, OSError) as error:
        print(f"normkit bench: {error}", file=sys.stderr)
        return 2

    peers, missing_peers = _open_peers(args)
    seconds = args.seconds or DEFAULT_SECONDS[args.device]
    report = Report(
        args.device, _hardware(device), _versions(device, peers), seconds, missing_peers, left_out
    )
    for number, workload in enumerate(chosen, 1):
        label = f"[{number}/{len(chosen)}] {workload.name}"
        result = measure(workload, device, peers, seconds, partial(_show_stage, label))
        _show_outcome(label, result)
        report.results.append(result)
        # Written each time, so that an interrupted run keeps what it has measured.
        if args.json:
            args.json.write_text(json.dumps(report.to_json(), indent=1) + "\n", encoding="utf-8")
        if args.chart:
            args.chart.write_text(draw_chart(report), encoding="utf-8")

    print(format_report(report))
    for path in filter(None, (args.json, args.chart)):
        print(f"Wrote {path}", file=sys.stderr)
    return 1 if any(result.failure for result in report.results) else 0


def _list(chosen: list[Workload], left_out: Mapping[str, str]) -> None:
    for workload in chosen:
        print(f"{workload.name:16} {workload.describe()}")
    if left_out:
        print(f"\n{format_left_out(left_out)}")


def _open_device(name: str) -> Device:
    if name == "cuda":
        try:
            normkit.asarray(np.zeros(1, np.float32), device="cuda")
        except (RuntimeError, ValueError) as error:
            raise UnavailableError(f"--device cuda: {error}") from error
        return open_cuda()
    threads = normkit.get_num_threads()
    # Whatever the choice of peers, so that the copy to beat is the same in every run.
    wants_torch = threads > 1 and importlib.util.find_spec("torch")
    return Cpu(threads, importlib.import_module("torch") if wants_torch else None)


def _open_peers(args: argparse.Namespace) -> tuple[dict[str, Peer], dict[str, str]]:
    peers, missing = {}, {}
    for name in args.peers:
        try:
            peers[name] = open_peer(name, args.device, normkit.get_num_threads())
        except Exception as error:
            missing[name] = explain(error)
            print(f"Without {name}: {missing[name]}", file=sys.stderr)
    return peers, missing


def _hardware(device: Device) -> dict[str, object]:
    return {
        "device": device.name,
        "processor": processor_name(),
        "instruction_set": normkit.get_instruction_set(),
        "threads": normkit.get_num_threads(),
        "system": platform.platform(),
    }


def _versions(device: Device, peers: Mapping[str, Peer]) -> dict[str, str]:
    return {
        NORMKIT: normkit.__version__,
        "python": platform.python_version(),
        device.xp.__name__: str(device.xp.__version__),
        **{name: peer.version for name, peer in peers.items()},
    }


def _show_stage(label: str, stage: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{label}: {stage}", end="", file=sys.stderr, flush=True)


def _show_outcome(label: str, result: Result) -> None:
    if result.failure:
        outcome = f"FAILED: {result.failure}"
    else:
        outcome = f"{format_ratio(result.normkit_of_copy)} of a copy's speed"
        if result.best_peer():
            outcome += f", {format_ratio(result.speedup())}× the best peer"
    erase_stage = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase_stage}{label}: {outcome}", file=sys.stderr, flush=True)
