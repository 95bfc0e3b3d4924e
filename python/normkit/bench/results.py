"""What a run found, the ratios that follow from it, and its JSON form."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from normkit.bench.interfaces import MODES, Mode, Workload

NORMKIT = "normkit"


@dataclass(frozen=True)
class Timing:
    """One implementation, called one way."""

    name: str
    mode: Mode
    #: Median microseconds a call in each round.
    rounds: list[float]
    #: Against float64, in the units of the accuracy bound. None for a copy.
    error: float | None = None
    #: Which of a peer's kernels it is.
    variant: str = ""

    @property
    def microseconds(self) -> float:
        return statistics.median(self.rounds)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "microseconds": self.microseconds}


def _fastest(timings: Iterable[Timing]) -> Timing | None:
    return min(timings, key=lambda timing: timing.microseconds, default=None)


@dataclass
class Result:
    """One workload. With a `failure`, normkit was wrong or raised, and there are no timings."""

    workload: Workload
    failure: str | None = None
    copy: Timing | None = None
    timings: list[Timing] = field(default_factory=list)
    #: Why a peer was not timed.
    untimed: dict[str, str] = field(default_factory=dict)
    #: Cores that other processes kept busy during the timing.
    other_load: float | None = None
    #: In training: the scratch memory of normkit's backward pass, as a share of x's size.
    backward_workspace: float | None = None
    #: In training: the microseconds of normkit's forward and backward pass, each timed alone.
    passes: dict[str, float] = field(default_factory=dict)
    #: The kernels that `explain` names, for each pass.
    kernels: dict[str, list[str]] = field(default_factory=dict)
    #: On CUDA, if the inputs fit in L2: the same workload with them fresh there.
    fresh: Result | None = None
    #: On WebGPU: normkit's microseconds without the host's encoding.
    device_microseconds: float | None = None

    def timing(self, name: str, mode: Mode) -> Timing | None:
        return _fastest(t for t in self.timings if (t.name, t.mode) == (name, mode))

    def best_peer(self, modes: Iterable[Mode] = MODES) -> Timing | None:
        return _fastest(t for t in self.timings if t.name != NORMKIT and t.mode in modes)

    def of_copy(self, timing: Timing | None) -> float | None:
        """The speed of `timing` as a share of the copy's."""
        return self.copy.microseconds / timing.microseconds if self.copy and timing else None

    @property
    def normkit_of_copy(self) -> float | None:
        return self.of_copy(self.timing(NORMKIT, "out") or self.timing(NORMKIT, "allocating"))

    @property
    def best_peer_of_copy(self) -> float | None:
        return self.of_copy(self.best_peer())

    def speedup(self, modes: Iterable[Mode] = MODES) -> float | None:
        """The fastest peer's time over that of normkit, called the same way as that peer."""
        peer = self.best_peer(modes)
        own = peer and self.timing(NORMKIT, peer.mode)
        return peer.microseconds / own.microseconds if peer and own else None

    def to_json(self) -> dict[str, Any]:
        peer = self.best_peer()
        return {
            **asdict(self.workload),
            "failure": self.failure,
            "copy": self.copy and self.copy.to_json(),
            "timings": [timing.to_json() for timing in self.timings],
            "untimed": self.untimed,
            "other_load": self.other_load,
            "backward_workspace": self.backward_workspace,
            "passes": self.passes,
            "kernels": self.kernels,
            "fresh": self.fresh and self.fresh.to_json(),
            "device_microseconds": self.device_microseconds,
            "best_peer": peer and {"name": peer.name, "mode": peer.mode},
            **self.ratios(),
        }

    def ratios(self) -> dict[str, float | None]:
        return {
            "of_copy": self.normkit_of_copy,
            "best_peer_of_copy": self.best_peer_of_copy,
            "times_best_peer": self.speedup(),
        }


def geometric_mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.geometric_mean(present) if present else None


def geometric_means(results: Iterable[Result]) -> dict[str, float | None]:
    """Each ratio over the workloads that have it."""
    ratios = [result.ratios() for result in results]
    names = ratios[0] if ratios else ()
    return {name: geometric_mean(each[name] for each in ratios) for name in names}


@dataclass
class Setting:
    """Where and beside what a command ran."""

    device: str
    hardware: dict[str, Any]
    versions: dict[str, str]
    #: Reasons, by the name of the peer.
    missing_peers: dict[str, str]

    def headline(self) -> str:
        hardware = self.hardware
        if self.device != "cpu":
            return f"normkit {self.versions[NORMKIT]} on {hardware['device']}"
        return (
            f"normkit {self.versions[NORMKIT]} on {hardware['device']} "
            f"({hardware['instruction_set']}, threads: {hardware['threads']})"
        )


@dataclass
class Report(Setting):
    """A whole run, or as much of it as has finished."""

    seconds: float
    #: Reasons, by the name of the workload.
    left_out: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    set: str = "operators"

    def geometric_means(self) -> dict[str, float | None]:
        return geometric_means(self.results)

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "results": [result.to_json() for result in self.results],
            "geometric_means": self.geometric_means(),
        }
