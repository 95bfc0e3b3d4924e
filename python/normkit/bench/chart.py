"""Results as an SVG bar chart of ratios."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from normkit.bench import svg
from normkit.bench.results import geometric_mean

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 820, 170, 150, 106, 34
_BAR, _GAP = 12, 9
_FIRST_COLOUR, _SECOND_COLOUR, _INK, _GRID = "#1f6fd0", "#e0a030", "#24292f", "#e1e4e8"


@dataclass(frozen=True)
class Row:
    name: str
    first: float | None
    second: float | None
    #: Follows the second bar's figure.
    note: str = ""


def draw_chart(results: Sequence[Mapping[str, Any]], headline: str) -> str:
    """Each workload's speed as a share of a copy's, from the results of a report's JSON."""
    rows = [
        Row(r["name"], r["of_copy"], r["best_peer_of_copy"], (r["best_peer"] or {}).get("name", ""))
        for r in results
    ]
    means = (
        geometric_mean(r[ratio] for r in results) for ratio in ("of_copy", "best_peer_of_copy")
    )
    rows.append(Row("geometric mean", next(means), next(means)))
    title = "Speed as a share of a copy's (longer is faster)"
    return draw_bars(title, headline, ("normkit", "fastest peer"), "copy", rows)


def draw_bars(
    title: str, headline: str, legend: tuple[str, str], at_one: str, rows: Sequence[Row]
) -> str:
    """`at_one` names the line at a ratio of 1. The last row is bold."""
    has_second = any(row.second for row in rows)
    row_height = _BAR * (2 if has_second else 1) + _GAP
    bottom = _TOP + row_height * len(rows)
    largest = max(1.0, *(share or 0.0 for row in rows for share in (row.first, row.second)))
    step = 0.25 * math.ceil(largest / 2)
    ticks = math.ceil(largest / step)
    unit = (_WIDTH - _LEFT - _RIGHT) / (ticks * step)

    shapes = [
        f'<rect width="{_WIDTH}" height="{bottom + _BOTTOM}" fill="white"/>',
        svg.text(16, 26, title, 'font-size="16"'),
        svg.text(16, 46, headline),
        _bar(_LEFT, 62, _BAR, _FIRST_COLOUR, legend[0]),
    ]
    if has_second:
        shapes.append(_bar(_LEFT + 160, 62, _BAR, _SECOND_COLOUR, legend[1]))
    for tick in range(ticks + 1):
        x = _LEFT + tick * step * unit
        shapes.append(f'<path d="M{x:.1f} {_TOP - 6}V{bottom}" stroke="{_GRID}"/>')
        shapes.append(svg.text(x, bottom + 16, f"{tick * step:g}", 'text-anchor="middle"'))
    copy_x = _LEFT + unit
    shapes.append(
        f'<path d="M{copy_x:.1f} {_TOP - 6}V{bottom}" stroke="#8c959f" stroke-dasharray="4"/>'
    )
    shapes.append(svg.text(copy_x, _TOP - 12, at_one, 'text-anchor="middle"'))

    for index, row in enumerate(rows):
        y = _TOP + index * row_height
        style = 'text-anchor="end"' + (' font-weight="bold"' if row is rows[-1] else "")
        shapes.append(svg.text(_LEFT - 8, y + (row_height - _GAP) / 2 + 4, row.name, style))
        if row.first is None:
            shapes.append(svg.text(_LEFT + 5, y + _BAR - 2, "not timed"))
        else:
            shapes.append(_bar(_LEFT, y, row.first * unit, _FIRST_COLOUR, f"{row.first:.2f}"))
        if row.second is not None:
            label = f"{row.second:.2f} {row.note}"
            shapes.append(_bar(_LEFT, y + _BAR, row.second * unit, _SECOND_COLOUR, label))

    return svg.document(_WIDTH, bottom + _BOTTOM, _INK, shapes)


def _bar(x: float, y: float, length: float, colour: str, label: str) -> str:
    rectangle = f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 1}" fill="{colour}"/>'
    return rectangle + svg.text(x + length + 5, y + _BAR - 2.5, label, 'font-size="11"')
