"""Measures one workload: checks every implementation, then times those that passed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import normkit
from normkit import _native
from normkit.bench import gradients, training
from normkit.bench.accuracy import PEER_TOLERANCE, Reference
from normkit.bench.cuda import Cuda
from normkit.bench.fused import arrays as fused_arrays
from normkit.bench.fused import calls as fused_calls
from normkit.bench.fused.reference import FusedReference
from normkit.bench.interfaces import (
    Array,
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
from normkit.bench.operators import OPERATORS, bind
from normkit.bench.oracle import dtype_of
from normkit.bench.results import NORMKIT, Result, Timing
from normkit.bench.timing import ROUNDS, interleave, shortlist
from normkit.bench.webgpu import WebGpu

#: An implementation's name, mode and variant.
_Entry = tuple[str, Mode, str]


def measure(
    workload: Workload,
    device: Device,
    peers: Mapping[str, Peer],
    seconds: float,
    announce: Callable[[str], None],
) -> Result:
    """Never raises: what goes wrong is recorded, so that the other workloads still run."""
    try:
        announce(checking(NORMKIT))
        race = _Race(workload, device)
        for contender in Normkit(device.modes).contenders(workload):
            race.enter(NORMKIT, contender)
        race.look_into(contender, seconds / ROUNDS)
        if peers:
            race.remember_inputs()
        for name, peer in peers.items():
            announce(checking(name))
            race.enter_peer(name, peer)
        announce("timing")
        return race.run(seconds)
    except Exception as error:
        return Result(workload, failure=explain(error))


def rehearse(workload: Workload, device: Device, peers: Iterable[Peer]) -> None:
    """Calls each peer once. What fails here is reported when it is measured."""
    with suppress(Exception):
        buffers = make_buffers(workload, device)
        for peer in peers:
            with suppress(Exception):
                for contender in peer.contenders(workload):
                    contender.bind(buffers)()


def checking(name: str) -> str:
    """The stage in which an implementation first runs."""
    return f"checking {name}"


class Normkit:
    """normkit, offered as a peer is."""

    version = normkit.__version__

    def __init__(self, modes: Sequence[Mode]) -> None:
        self._modes = modes

    def contenders(self, workload: Workload) -> list[Contender]:
        if workload.training:
            from normkit.bench import torch_front_end  # Nothing else needs PyTorch.

            return [torch_front_end.contender(workload)]
        return [Contender(mode, partial(_bind_normkit, workload, mode)) for mode in self._modes]


def run_once(contender: Contender, call: Call, buffers: Buffers) -> tuple[Array, ...]:
    """Makes a call that is bound to `buffers`, and returns its results."""
    returned = call()
    if contender.mode == "out":
        return buffers.outputs
    return returned if isinstance(returned, tuple) else (returned,)


def _bind_normkit(workload: Workload, mode: Mode, buffers: Buffers) -> partial[Any]:
    if workload.neighbours:
        return fused_calls.bind_normkit(workload, mode, buffers)
    if workload.backward:
        return gradients.bind_normkit(workload, mode, buffers)
    out = buffers.outputs if OPERATORS[workload.op].is_fused_add else buffers.outputs[0]
    return bind(normkit, workload, buffers.inputs, **({"out": out} if mode == "out" else {}))


def _plans(workload: Workload, buffers: Buffers, device: Device) -> dict[str, normkit.Explanation]:
    call = _bind_normkit(workload, "allocating", buffers)
    calls = {"backward" if workload.backward else "forward": call}
    if workload.training:
        source = fused_calls if workload.neighbours else training
        saved = _saved_statistics(workload, call, device)
        calls["backward"] = partial(source.bind_backward(workload, buffers, device), **saved)
    return {name: normkit.explain(c.func, *c.args, **c.keywords) for name, c in calls.items()}


def _saved_statistics(
    workload: Workload, forward: partial[Any], device: Device
) -> dict[str, Array]:
    """Those that `normkit.torch` gives the backward pass."""
    if "axis" in workload.options or device.backend not in _native.TORCH_SAVING_DEVICES:
        return {}
    _, mean, spread = forward(return_stats=_native.IN_FLOAT64)
    return {
        "saved_mean": mean,
        "saved_variance" if "batch" in workload.op else "saved_rstd": spread,
    }


def make_buffers(workload: Workload, device: Device) -> Buffers:
    if workload.neighbours:
        return fused_arrays.make_buffers(workload, device)
    if workload.training:
        return training.make_buffers(workload, device)
    if workload.backward:
        return gradients.make_buffers(workload, device)
    operator = OPERATORS[workload.op]
    inputs = operator.inputs(workload, device)
    like_x = inputs[: 2 if operator.is_fused_add else 1]
    return Buffers(inputs, tuple(device.cast(array, workload.dtype) for array in like_x))


def _label(name: str, variant: str) -> str:
    return f"{name} ({variant})" if variant else name


class _Race:
    """The implementations of one workload, on the same buffers."""

    def __init__(self, workload: Workload, device: Device) -> None:
        buffers = make_buffers(workload, device)
        reference = FusedReference if workload.neighbours else Reference
        self._reference = reference(workload, buffers, device)
        self._device = device
        self._rotation = device.rotation(buffers)
        self._result = Result(workload)
        has_gradients = workload.backward or workload.training
        self._fits = isinstance(device, Cuda) and not has_gradients and device.fits_in_l2(buffers)
        self._turns: dict[_Entry, Turn] = {}
        self._fresh_turns: dict[_Entry, Turn] = {}
        self._errors: dict[_Entry, float] = {}
        self._originals: list[tuple[Array, Array]] = []

    def enter(self, name: str, contender: Contender, tolerance: float | None = None) -> None:
        # Or an element left unwritten would pass with an earlier result.
        self._rotation[0] = self._device.with_blank_outputs(self._rotation[0])
        calls = [contender.bind(buffers) for buffers in self._rotation]
        try:
            outputs = run_once(contender, calls[0], self._rotation[0])
        finally:
            self._require_intact_inputs()
        error = self._reference.check(outputs, tolerance)
        entry = name, contender.mode, contender.variant
        self._turns[entry], self._errors[entry] = self._device.turn(calls), error
        if self._fits:
            self._fresh_turns[entry] = self._device.turn(calls[:1])

    def look_into(self, contender: Contender, seconds: float) -> None:
        """Finds normkit's kernels, and the time of each part of its call."""
        result, device, rotation = self._result, self._device, self._rotation
        try:
            plans = _plans(result.workload, rotation[0], device)
        except (TypeError, ValueError) as error:
            plans, result.kernels = {}, {"unexplained": [explain(error)]}
        result.kernels |= {name: str(plan).splitlines() for name, plan in plans.items()}
        if plans and result.workload.training:
            x_bytes = rotation[0].inputs[0].nbytes
            result.backward_workspace = plans["backward"].workspace_bytes / x_bytes
        for name, bind_pass in contender.passes.items():
            result.passes[name] = 1e6 * device.turn(list(map(bind_pass, rotation)))(seconds)
        if isinstance(device, WebGpu):
            turn = device.turn(list(map(contender.bind, rotation)), with_host=False)
            result.device_microseconds = 1e6 * turn(seconds)

    def remember_inputs(self) -> None:
        arrays = (*self._rotation[0].inputs, *self._rotation[0].gradients)
        self._originals = [(each, self._device.cast(each, dtype_of(each))) for each in arrays]

    def _require_intact_inputs(self) -> None:
        changed = [pair for pair in self._originals if (pair[0] != pair[1]).any()]
        for array, original in changed:
            array[...] = original
        if changed:
            raise UnavailableError("it overwrites its inputs")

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
                if not isinstance(error, UnavailableError) and not self._device.recover():
                    raise
                self._result.untimed[_label(name, contender.variant)] = explain(error)

    def run(self, seconds: float) -> Result:
        if self._result.workload.neighbours.get("in_place"):  # The last check has left it blank.
            self._rotation[0].outputs[0][...] = self._rotation[0].inputs[0]
        self._time(self._result, self._turns, self._rotation, seconds)
        if self._fits:
            self._result.fresh = Result(self._result.workload)
            self._time(self._result.fresh, self._fresh_turns, self._rotation[:1], seconds)
        return self._result

    def _time(
        self, result: Result, turns: dict[_Entry, Turn], rotation: list[Buffers], seconds: float
    ) -> None:
        copies = shortlist(self._device.copies(rotation), seconds)
        for name, turn in copies.items():
            turns[name, "out", ""] = turn
        load = OtherLoad()
        outcomes = interleave(turns, seconds)
        result.other_load = load.cores()
        for entry, outcome in outcomes.items():
            name, mode, variant = entry
            if isinstance(outcome, Exception):
                if name == NORMKIT or name in copies:
                    raise outcome
                result.untimed[_label(name, variant)] = explain(outcome)
                continue
            timing = Timing(
                name, mode, [1e6 * s for s in outcome], self._errors.get(entry), variant
            )
            if name not in copies:
                result.timings.append(timing)
            elif not result.copy or timing.microseconds < result.copy.microseconds:
                result.copy = timing
        alone, whole = result.device_microseconds, result.timing(NORMKIT, "out")
        # The device works while a submission returns, which hides much of a shorter time.
        if alone and whole and 2 * alone < whole.microseconds:
            result.device_microseconds = None
