"""What a sweep found, the faults that follow from it, and its JSON form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from normkit.bench.results import NORMKIT, Setting

#: What ten times the rows may take beyond ten times the time.
_SCALING_SLACK = 1.25


@dataclass(frozen=True)
class Cliff:
    """A width under half the speed of a neighbour."""

    width: int
    neighbour: int
    ratio: float


@dataclass(frozen=True)
class Scaling:
    """How many times as long ten times the rows take, and a copy of them."""

    width: int
    normkit: float
    copy: float

    @property
    def is_linear(self) -> bool:
        # A copy that takes over ten times as long shows that the smaller tensor was in cache.
        return self.normkit <= _SCALING_SLACK * max(10.0, self.copy)


@dataclass
class Series:
    """One type and one axis."""

    dtype: str
    axis: str
    #: By implementation and width, the speed as a share of a copy's.
    of_copy: dict[str, dict[int, float]] = field(default_factory=lambda: {NORMKIT: {}})
    #: By implementation and width, why there is no speed.
    untimed: dict[str, dict[int, str]] = field(default_factory=dict)
    scaling: list[Scaling] = field(default_factory=list)

    def cliffs(self) -> list[Cliff]:
        speeds = self.of_copy[NORMKIT]
        widths, cliffs = sorted(speeds), []
        for index, width in enumerate(widths):
            fastest = max(widths[max(index - 1, 0) : index + 2], key=speeds.__getitem__)
            if speeds[width] < speeds[fastest] / 2:
                cliffs.append(Cliff(width, fastest, speeds[width] / speeds[fastest]))
        return cliffs

    def faults(self) -> list[str]:
        failures = self.untimed.get(NORMKIT, {})
        return [
            *(f"width {width} FAILED: {why}" for width, why in failures.items()),
            *(
                f"width {cliff.width} has {cliff.ratio:.2f} of the speed of {cliff.neighbour}"
                for cliff in self.cliffs()
            ),
            *(
                f"at width {each.width}, ten times the rows take {each.normkit:.1f} times as long"
                for each in self.scaling
                if not each.is_linear
            ),
        ]


@dataclass
class Sweep(Setting):
    """A whole sweep, or as much of it as has finished."""

    op: str
    mebibytes: int
    seconds: float
    series: list[Series] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Sweep:
        series = [
            Series(
                each["dtype"],
                each["axis"],
                _with_whole_widths(each["of_copy"]),
                _with_whole_widths(each["untimed"]),
                [Scaling(**scaling) for scaling in each["scaling"]],
            )
            for each in fields["series"]
        ]
        return cls(**{**fields, "series": series})


def _with_whole_widths(table: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[int, Any]]:
    """The keys of JSON are strings."""
    return {name: {int(w): value for w, value in row.items()} for name, row in table.items()}
