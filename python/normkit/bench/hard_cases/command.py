"""Runs `normkit accuracy` from its parsed arguments."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

from normkit.bench.arguments import chosen_peers
from normkit.bench.files import claim, write_json
from normkit.bench.hard_cases.cases import CASES
from normkit.bench.hard_cases.verdicts import Verdict, judge
from normkit.bench.interfaces import Peer, UnavailableError, explain
from normkit.bench.measure import Normkit
from normkit.bench.results import NORMKIT, Setting
from normkit.bench.session import Session, options_of
from normkit.bench.tables import format_missing_peers, format_notes, format_table

_LEGEND = (
    "✓ is within normkit's bound, a number is the error in that bound's scale, bold is wrong, "
    "and - did not run."
)


@dataclass
class _Findings(Setting):
    #: By implementation and case.
    verdicts: dict[str, dict[str, Verdict]] = field(default_factory=dict)


def run(args: argparse.Namespace) -> int:
    try:
        claim(args.json)
        findings = _judge_all(args)
    except (UnavailableError, OSError) as error:
        print(f"normkit accuracy: {error}", file=sys.stderr)
        return 2
    write_json(args.json, asdict(findings))
    print("\n\n".join(filter(None, _sections(findings))))
    return 0 if all(each.outcome == "right" for each in findings.verdicts[NORMKIT].values()) else 1


def _judge_all(args: argparse.Namespace) -> _Findings:
    """Each peer has a process, so that they compile side by side, and a crash costs only one."""
    findings = _judge(options_of(args, peers=()))
    with ExitStack() as stack:
        futures = {}
        for name in chosen_peers(args):
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            options = options_of(args, peers=(name,))
            futures[name] = stack.enter_context(process).submit(_judge, options)
        for name, future in futures.items():
            try:
                more = future.result()
            except Exception as error:
                findings.missing_peers[name] = explain(error)
            else:
                findings.versions |= more.versions
                findings.missing_peers |= more.missing_peers
                findings.verdicts |= more.verdicts
    return findings


def _judge(options: argparse.Namespace) -> _Findings:
    """Judges the peers that `options` names, or normkit if it names none."""
    session = Session(options)
    subjects: dict[str, Peer] = session.peers if options.peers else {NORMKIT: Normkit(["out"])}
    verdicts = {
        name: {case.label: judge(case, peer, session.device) for case in CASES}
        for name, peer in subjects.items()
    }
    return _Findings(**vars(session.setting), verdicts=verdicts)


def _sections(findings: _Findings) -> Iterator[str]:
    verdicts = findings.verdicts
    yield findings.headline()
    yield ", ".join(f"{name} {findings.versions[name]}" for name in verdicts)
    rows = (
        [case.label, *(_cell(each[case.label]) for each in verdicts.values())] for case in CASES
    )
    yield format_table(["case", *verdicts], rows)
    yield _LEGEND
    for title, outcome in (("Conventions", "convention"), ("Not run", "not run")):
        reasons = {
            name: list(dict.fromkeys(v.reason for v in each.values() if v.outcome == outcome))
            for name, each in verdicts.items()
        }
        yield format_notes(title, reasons)
    yield format_missing_peers(findings.missing_peers)


def _cell(verdict: Verdict) -> str:
    error = "NaN or ∞" if verdict.error is None else f"{verdict.error:.2g}"
    cells = {"right": "✓", "inexact": error, "wrong": f"**{error}**", "not run": "-"}
    return cells.get(verdict.outcome, verdict.outcome)
