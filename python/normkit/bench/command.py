"""Runs `normkit bench` from its parsed arguments."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial

from normkit.bench import workloads
from normkit.bench.arguments import CACHING_PEERS, DEVICE_PEERS, chosen_peers
from normkit.bench.chart import draw_chart
from normkit.bench.files import claim, write_json
from normkit.bench.interfaces import UnavailableError, Workload
from normkit.bench.isolation import IsolatedSession
from normkit.bench.models import command as models
from normkit.bench.precompiling import default_jobs, in_parallel
from normkit.bench.progress import show_outcome
from normkit.bench.results import Report
from normkit.bench.session import Session, options_of
from normkit.bench.tables import format_left_out, format_report


def run(args: argparse.Namespace) -> int:
    try:
        if args.set == "models" or args.model:
            return models.run(args)
        chosen, left_out = workloads.choose(args)
        if args.list:
            _list(chosen, left_out)
            return 0
        claim(args.json, args.chart)
        with _precompiling(args, chosen):
            session = Session(args) if args.device == "cpu" else IsolatedSession(args)
    except (UnavailableError, OSError) as error:
        print(f"normkit bench: {error}", file=sys.stderr)
        return 2

    report = session.empty_report()
    report.left_out, report.set = left_out, "own" if args.op else args.set
    for name, reason in report.missing_peers.items():
        print(f"Without {name}: {reason}", file=sys.stderr)
    for number, workload in enumerate(chosen, 1):
        label = f"[{number}/{len(chosen)}] {workload.name}"
        result = session.measure(workload, label)
        show_outcome(label, result)
        report.results.append(result)
        # Written each time, so that an interrupted run keeps what it has measured.
        _write(report, args)
    if isinstance(session, IsolatedSession):
        session.close()

    print(format_report(report))
    for path in filter(None, (args.json, args.chart)):
        print(f"Wrote {path}", file=sys.stderr)
    return 1 if any(result.failure for result in report.results) else 0


def _precompiling(args: argparse.Namespace, chosen: list[Workload]) -> AbstractContextManager[None]:
    usable = DEVICE_PEERS[args.device] if importlib.util.find_spec("torch") else ()
    peers = [name for name in chosen_peers(args) if name in CACHING_PEERS and name in usable]
    opener = partial(_open_rehearsal, options_of(args, peers=tuple(peers)))
    return in_parallel(opener, chosen if peers else [], args.jobs or default_jobs())


def _open_rehearsal(args: argparse.Namespace) -> Callable[[Workload], bool]:
    try:
        return Session(args).rehearse
    except UnavailableError:
        return lambda _: False  # The measuring session says why.


def _list(chosen: list[Workload], left_out: Mapping[str, str]) -> None:
    width = max(len(workload.name) for workload in chosen)
    for workload in chosen:
        print(f"{workload.name:{width}} {workload.describe()}")
    if left_out:
        print(f"\n{format_left_out(left_out)}")


def _write(report: Report, args: argparse.Namespace) -> None:
    write_json(args.json, report.to_json())
    if args.chart:
        args.chart.write_text(
            draw_chart(report.to_json()["results"], report.headline()), encoding="utf-8"
        )
