"""A report as an SVG bar chart: each workload's speed as a share of a copy's."""

from __future__ import annotations

import math
from dataclasses import dataclass

from normkit.bench import svg
from normkit.bench.results import Report

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 820, 150, 150, 92, 34
_BAR, _GAP = 12, 9
_NORMKIT_COLOUR, _PEER_COLOUR, _INK, _GRID = "#1f6fd0", "#e0a030", "#24292f", "#e1e4e8"


@dataclass(frozen=True)
class _Row:
    name: str
    normkit: float | None
    peer: float | None
    peer_name: str = ""
    bold: bool = False


def draw_chart(report: Report) -> str:
    rows = _rows(report)
    has_peers = any(row.peer for row in rows)
    row_height = _BAR * (2 if has_peers else 1) + _GAP
    bottom = _TOP + row_height * len(rows)
    largest = max(1.0, *(share or 0.0 for row in rows for share in (row.normkit, row.peer)))
    step = 0.25 * math.ceil(largest / 2)
    ticks = math.ceil(largest / step)
    unit = (_WIDTH - _LEFT - _RIGHT) / (ticks * step)

    shapes = [
        f'<rect width="{_WIDTH}" height="{bottom + _BOTTOM}" fill="white"/>',
        svg.text(16, 26, "Speed as a share of a copy's (longer is faster)", 'font-size="16"'),
        svg.text(16, 46, report.headline()),
        _bar(_LEFT, 62, _BAR, _NORMKIT_COLOUR, "normkit"),
    ]
    if has_peers:
        shapes.append(_bar(_LEFT + 90, 62, _BAR, _PEER_COLOUR, "fastest peer"))
    for tick in range(ticks + 1):
        x = _LEFT + tick * step * unit
        shapes.append(f'<path d="M{x:.1f} {_TOP - 6}V{bottom}" stroke="{_GRID}"/>')
        shapes.append(svg.text(x, bottom + 16, f"{tick * step:g}", 'text-anchor="middle"'))
    copy_x = _LEFT + unit
    shapes.append(
        f'<path d="M{copy_x:.1f} {_TOP - 6}V{bottom}" stroke="#8c959f" stroke-dasharray="4"/>'
    )
    shapes.append(svg.text(copy_x, _TOP - 12, "copy", 'text-anchor="middle"'))

    for index, row in enumerate(rows):
        y = _TOP + index * row_height
        style = 'text-anchor="end"' + (' font-weight="bold"' if row.bold else "")
        shapes.append(svg.text(_LEFT - 8, y + (row_height - _GAP) / 2 + 4, row.name, style))
        if row.normkit is None:
            shapes.append(svg.text(_LEFT + 5, y + _BAR - 2, "failed"))
        else:
            shapes.append(_bar(_LEFT, y, row.normkit * unit, _NORMKIT_COLOUR, f"{row.normkit:.2f}"))
        if row.peer is not None:
            label = f"{row.peer:.2f} {row.peer_name}"
            shapes.append(_bar(_LEFT, y + _BAR, row.peer * unit, _PEER_COLOUR, label))

    return svg.document(_WIDTH, bottom + _BOTTOM, _INK, shapes)


def _rows(report: Report) -> list[_Row]:
    rows = []
    for result in report.results:
        peer = result.best_peer()
        shares = result.normkit_of_copy, result.best_peer_of_copy
        rows.append(_Row(result.workload.name, *shares, peer.name if peer else ""))
    means = report.geometric_means()
    return [*rows, _Row("geometric mean", means["of_copy"], means["best_peer_of_copy"], bold=True)]


def _bar(x: float, y: float, length: float, colour: str, label: str) -> str:
    rectangle = f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 1}" fill="{colour}"/>'
    return rectangle + svg.text(x + length + 5, y + _BAR - 2.5, label, 'font-size="11"')
