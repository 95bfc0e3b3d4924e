"""Measures one workload: checks every implementation, then times those that passed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial

import normkit
from normkit.bench.accuracy import PEER_TOLERANCE, Reference
from normkit.bench.interfaces import (
    MODES,
    Buffers,
    Call,
    Contender,
    Device,
    Mode,
    Peer,
    Turn,
    UnavailableError,
    Workload,
    explain,
)
from normkit.bench.load import OtherLoad
from normkit.bench.operators import OPERATORS
from normkit.bench.results import NORMKIT, Result, Timing
from normkit.bench.timing import interleave, shortlist


def measure(
    workload: Workload,
    device: Device,
    peers: Mapping[str, Peer],
    seconds: float,
    announce: Callable[[str], None],
) -> Result:
    """Never raises: what goes wrong is recorded, so that the other workloads still run."""
    try:
        announce("checking normkit")
        race = _Race(workload, device)
        for mode in MODES:
            contender = Contender(mode, partial(_bind_normkit, workload, mode))
            race.enter(NORMKIT, contender, race.reference.tolerance)
        for name, peer in peers.items():
            announce(f"checking {name}")
            race.enter_peer(name, peer)
        announce("timing")
        return race.run(seconds)
    except Exception as error:
        return Result(workload, failure=explain(error))


def _bind_normkit(workload: Workload, mode: Mode, buffers: Buffers) -> Call:
    out = {"out": buffers.out} if mode == "out" else {}
    return partial(getattr(normkit, workload.op), *buffers.inputs, **workload.options, **out)


class _Race:
    """The implementations of one workload, on the same buffers."""

    def __init__(self, workload: Workload, device: Device) -> None:
        inputs = OPERATORS[workload.op].inputs(workload, device)
        self.reference = Reference(workload, inputs, device)
        self._device = device
        self._rotation = device.rotation(Buffers(inputs, device.cast(inputs[0], workload.dtype)))
        self._result = Result(workload)
        self._turns: dict[tuple[str, Mode], Turn] = {}
        self._errors: dict[tuple[str, Mode], float] = {}

    def enter(self, name: str, contender: Contender, tolerance: float) -> None:
        calls = [contender.bind(buffers) for buffers in self._rotation]
        out = self._rotation[0].out
        out[...] = math.nan  # Or an element left unwritten would pass with an earlier result.
        returned = calls[0]()
        error = self.reference.error(out if contender.mode == "out" else returned)
        if not error <= tolerance:
            raise UnavailableError(f"wrong result: error {error:.2g}, allowed {tolerance:.2g}")
        self._turns[name, contender.mode] = self._device.turn(calls)
        self._errors[name, contender.mode] = error

    def enter_peer(self, name: str, peer: Peer) -> None:
        try:
            contenders = peer.contenders(self._result.workload)
        except Exception as error:
            self._result.untimed[name] = explain(error)
            return
        for contender in contenders:
            try:
                self.enter(name, contender, PEER_TOLERANCE)
            except Exception as error:
                self._result.untimed[name] = explain(error)

    def run(self, seconds: float) -> Result:
        copies = shortlist(self._device.copies(self._rotation), seconds)
        turns = dict(self._turns)
        for name, turn in copies.items():
            turns[name, "out"] = turn
        result, load = self._result, OtherLoad()
        outcomes = interleave(turns, seconds)
        result.other_load = load.cores()
        for (name, mode), outcome in outcomes.items():
            if isinstance(outcome, Exception):
                if name == NORMKIT or name in copies:
                    raise outcome
                result.untimed[name] = explain(outcome)
                continue
            timing = Timing(name, mode, [1e6 * s for s in outcome], self._errors.get((name, mode)))
            if name not in copies:
                result.timings.append(timing)
            elif not result.copy or timing.microseconds < result.copy.microseconds:
                result.copy = timing
        return result
