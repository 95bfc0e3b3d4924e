"""Sweeps as an SVG chart, with a panel for each type and axis.

It has no background, and its colours are mid-tones, so that it reads on light and dark pages.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from normkit.bench import svg
from normkit.bench.results import NORMKIT
from normkit.bench.sweep.series import Series, Sweep

_WIDTH, _LEFT, _GAP, _PANEL_HEIGHT = 840, 66, 14, 90
_HEADING_HEIGHT, _ROW_HEIGHT, _FOOT_HEIGHT = 62, _PANEL_HEIGHT + 14, 34
_INK, _NORMKIT_COLOUR = "#747d87", "#2f81f7"
_PEER_COLOURS = ("#db6d28", "#2ea043", "#bf4b8a", "#b08800", "#8957e5", "#1b9aaa")
_POWERS = 22
_TICKS = {0: "1", 6: "64", 10: "1K", 16: "64K", 20: "1M"}
_CENTRED, _RIGHT = 'text-anchor="middle"', 'text-anchor="end"'


def draw_chart(sweeps: Sequence[Sweep]) -> str:
    peers = dict.fromkeys(name for sweep in sweeps for name in _names(sweep) if name != NORMKIT)
    colours = {name: _PEER_COLOURS[i % len(_PEER_COLOURS)] for i, name in enumerate(peers)}
    colours[NORMKIT] = _NORMKIT_COLOUR  # Last, so that it is drawn on top.
    shapes, height = [], 0
    for sweep in sweeps:
        shapes.append(_moved(0, height, *_draw_sweep(sweep, colours)))
        rows = len({series.axis for series in sweep.series})
        height += _HEADING_HEIGHT + rows * _ROW_HEIGHT + _FOOT_HEIGHT
    return svg.document(_WIDTH, height, _INK, shapes)


def _names(sweep: Sweep) -> list[str]:
    return list(dict.fromkeys(name for series in sweep.series for name in series.of_copy))


def _moved(x: float, y: float, *shapes: str) -> str:
    return "\n".join([f'<g transform="translate({x:g} {y:g})">', *shapes, "</g>"])


def _draw_sweep(sweep: Sweep, colours: Mapping[str, str]) -> Iterator[str]:
    yield svg.text(0, 16, sweep.headline(), 'font-size="14" font-weight="bold"')
    yield svg.text(0, 35, f"{sweep.op} of {sweep.mebibytes} MiB: share of a copy's speed, by width")
    right = _WIDTH
    for name in reversed(_names(sweep)):
        yield svg.text(
            right, 35, f"— {name}", f'{_RIGHT} font-weight="bold" fill="{colours[name]}"'
        )
        right -= 8 * len(name) + 28

    dtypes = list(dict.fromkeys(series.dtype for series in sweep.series))
    axes = list(dict.fromkeys(series.axis for series in sweep.series))
    speeds = (s for each in sweep.series for line in each.of_copy.values() for s in line.values())
    top = max(math.ceil(4 * max(speeds, default=0)) / 4, 1.0)
    pitch = (_WIDTH - _LEFT + _GAP) / max(len(dtypes), 1)
    for series in sweep.series:
        column, row = dtypes.index(series.dtype), axes.index(series.axis)
        panel = _Panel(pitch - _GAP, top)
        shapes = [*panel.grid(), *panel.lines(series, colours)]
        if row == 0:
            shapes.append(svg.text(panel.width / 2, -6, series.dtype, _CENTRED))
        if row == len(axes) - 1:
            shapes += panel.width_labels()
        if column == 0:
            shapes += panel.speed_labels(f"{series.axis} axis")
        yield _moved(_LEFT + column * pitch, _HEADING_HEIGHT + row * _ROW_HEIGHT, *shapes)


class _Panel:
    def __init__(self, width: float, top: float) -> None:
        self.width, self._top = width, top
        step = 0.5 if top <= 2 else math.ceil(top / 4)
        self._levels = [step * index for index in range(int(top / step) + 1)]

    def grid(self) -> Iterator[str]:
        across = "".join(f"M0 {self._y(level):.1f}h{self.width:.1f}" for level in self._levels)
        down = "".join(f"M{self._x(power):.1f} 0v{_PANEL_HEIGHT}" for power in _TICKS)
        yield f'<path d="{across}{down}" stroke="{_INK}" opacity=".3"/>'

    def lines(self, series: Series, colours: Mapping[str, str]) -> Iterator[str]:
        for name, colour in colours.items():
            if speeds := sorted(series.of_copy.get(name, {}).items()):
                points = (f"{self._x(math.log2(w)):.1f},{self._y(s):.0f}" for w, s in speeds)
                style = f'fill="none" stroke="{colour}" stroke-width="1.5" stroke-linejoin="round"'
                yield f'<polyline points="{" ".join(points)}" {style}/>'

    def width_labels(self) -> Iterator[str]:
        for power, label in _TICKS.items():
            yield svg.text(self._x(power), _PANEL_HEIGHT + 15, label, _CENTRED)

    def speed_labels(self, title: str) -> Iterator[str]:
        for level in self._levels:
            yield svg.text(-6, self._y(level) + 4, f"{level:g}", _RIGHT)
        yield svg.text(-_PANEL_HEIGHT / 2, -40, title, f'{_CENTRED} transform="rotate(-90)"')

    def _x(self, power: float) -> float:
        return self.width * power / _POWERS

    def _y(self, speed: float) -> float:
        return _PANEL_HEIGHT * (1 - speed / self._top)
