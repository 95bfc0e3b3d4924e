"""A report as text. The tables are also Markdown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from normkit.bench.interfaces import MODES, Mode
from normkit.bench.results import NORMKIT, Report, Result, Timing, geometric_mean, geometric_means

_MOST_OTHER_LOAD = 0.25  # Cores.
_MODE_LABELS = {"out": "out=", "allocating": "allocating"}
_MODE_TITLES = {"out": "Into the caller's buffer", "allocating": "Allocating the result"}


def format_report(report: Report) -> str:
    timed = [result for result in report.results if not result.failure]
    sections = [report.headline()]
    if any(result.best_peer() for result in timed):
        sections += [_mode_table(timed, mode) for mode in MODES]
    if timed:
        sections.append(_summary_table(timed, "normkit beside a copy"))
    if fresh := [result.fresh for result in timed if result.fresh]:
        sections.append(_summary_table(fresh, "The same with the inputs fresh in L2"))
    if timed:
        sections += [_passes_table(timed), _device_table(timed)]
    untimed = {
        result.workload.name: [f"{peer}: {why}" for peer, why in result.untimed.items()]
        for result in report.results
    }
    failures = {r.workload.name: [r.failure] for r in report.results if r.failure}
    disturbed = {
        result.workload.name: ["other processes were using the same cores"]
        for result in timed
        if report.device == "cpu" and (result.other_load or 0.0) > _MOST_OTHER_LOAD
    }
    sections += [
        format_notes("Unreliable times", disturbed),
        format_notes("Peers not timed", untimed),
        format_missing_peers(report.missing_peers),
        format_left_out(report.left_out),
        format_notes("FAILED", failures),
    ]
    return "\n\n".join(filter(None, sections))


def format_missing_peers(missing: Mapping[str, str]) -> str:
    return format_notes("Missing peers", {name: [why] for name, why in missing.items()})


def format_left_out(left_out: Mapping[str, str]) -> str:
    return format_notes("Workloads left out", {name: [why] for name, why in left_out.items()})


def format_ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def format_figure(figure: float | None) -> str:
    """With at least three significant digits."""
    if not figure:
        return "-"
    return f"{figure:.{max(2 - math.floor(math.log10(figure)), 0)}f}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is aligned left and the others right."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        f"| {' | '.join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
        for name, *cells in lines
    )


def _microseconds(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    return f"{timing.microseconds:.{2 if timing.microseconds < 10 else 1}f}"


def _mode_table(results: Sequence[Result], mode: Mode) -> str:
    names = list(dict.fromkeys(t.name for r in results for t in r.timings if t.mode == mode))
    if set(names) <= {NORMKIT}:
        return ""
    speedups = [result.speedup([mode]) for result in results]
    rows = [
        [r.workload.name, *(_microseconds(r.timing(n, mode)) for n in names), format_ratio(speedup)]
        for r, speedup in zip(results, speedups, strict=True)
    ]
    rows.append(["geometric mean", *[""] * len(names), format_ratio(geometric_mean(speedups))])
    table = format_table(["workload", *names, "× best"], rows)
    return f"{_MODE_TITLES[mode]}, microseconds a call:\n\n{table}"


def _summary_table(results: Sequence[Result], title: str) -> str:
    means = geometric_means(results)
    header = ["workload", "copy", "out=", "allocating", "error", "of copy"]
    peer_header = ["best peer", "peer of copy", "× best peer"]
    rows = []
    for result in results:
        peer = result.best_peer()
        error = max(t.error or 0.0 for t in result.timings if t.name == NORMKIT)
        rows.append(
            [
                result.workload.name,
                _microseconds(result.copy),
                *(_microseconds(result.timing(NORMKIT, mode)) for mode in MODES),
                f"{error:.1e}",
                format_ratio(result.normkit_of_copy),
                f"{peer.name}, {_MODE_LABELS[peer.mode]}" if peer else "-",
                format_ratio(result.best_peer_of_copy),
                format_ratio(result.speedup()),
            ]
        )
    of_copy, peer_of_copy, speedup = map(format_ratio, means.values())
    rows.append(["geometric mean", "", "", "", "", of_copy, "", peer_of_copy, speedup])
    if means["times_best_peer"] is not None:
        header += peer_header
    table = format_table(header, (row[: len(header)] for row in rows))
    return f"{title}, microseconds a call:\n\n{table}"


def _passes_table(results: Sequence[Result]) -> str:
    rows = [
        [
            result.workload.name,
            *(f"{microseconds:.1f}" for microseconds in result.passes.values()),
            format_ratio(result.backward_workspace and 100 * result.backward_workspace),
        ]
        for result in results
        if result.passes
    ]
    table = format_table(["workload", "forward", "backward", "scratch, % of x"], rows)
    return f"Each of normkit's passes alone, microseconds a call:\n\n{table}" if rows else ""


def _device_table(results: Sequence[Result]) -> str:
    rows = [
        [r.workload.name, f"{time:.2f}", format_ratio(r.copy.microseconds / time)]
        for r in results
        if (time := r.device_microseconds) and r.copy
    ]
    table = format_table(["workload", "device", "of copy"], rows)
    return f"normkit without the host's encoding, microseconds a call:\n\n{table}" if rows else ""


def format_notes(title: str, reasons: Mapping[str, Sequence[str]]) -> str:
    """Lists each reason once, with the names that it applies to."""
    names_by_reason: dict[str, list[str]] = {}
    for name, own_reasons in reasons.items():
        for reason in own_reasons:
            names_by_reason.setdefault(reason, []).append(name)
    lines = [f"- {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]
    return "\n".join([f"{title}:", *lines]) if lines else ""
