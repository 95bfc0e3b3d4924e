"""Judges an implementation's result on a hard case."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from normkit.bench.accuracy import PEER_TOLERANCE, Expected, tolerance_of
from normkit.bench.cpu import Cpu
from normkit.bench.hard_cases.cases import Case
from normkit.bench.interfaces import Array, Buffers, Contender, Device, Peer, explain
from normkit.bench.measure import make_buffers, run_once
from normkit.bench.operators import OPERATORS

_HOST = Cpu(threads=1)


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["right", "convention", "inexact", "wrong", "not run"]
    #: In the scale of the accuracy bound. None if there is a stray NaN or infinity, or no result.
    error: float | None = None
    #: The convention, or why it didn't run.
    reason: str = ""


def judge(case: Case, peer: Peer, device: Device) -> Verdict:
    """The verdict on the least accurate of a peer's kernels that can run the case."""
    try:
        contenders = peer.contenders(case.workload)
    except Exception as error:
        return Verdict("not run", reason=explain(error))
    verdicts = [_judge_contender(case, contender, device) for contender in contenders]
    return max(verdicts, key=_severity, default=Verdict("not run", reason="it has no kernel"))


def _severity(verdict: Verdict) -> tuple[bool, float]:
    return verdict.outcome != "not run", math.inf if verdict.error is None else verdict.error


def _judge_contender(case: Case, contender: Contender, device: Device) -> Verdict:
    try:
        buffers = _buffers(case, device)
        inputs = [_download(each, device) for each in buffers.inputs]
        (result,) = run_once(contender, contender.bind(buffers), buffers)
        return _judge_result(case, inputs, _download(result, device), device)
    except Exception as error:
        return Verdict("not run", reason=explain(error))


def _buffers(case: Case, device: Device) -> Buffers:
    buffers = make_buffers(case.workload, device)
    x, *parameters = buffers.inputs
    x[...] = device.xp.asarray(np.resize(np.array(case.values, np.float32), case.shape))
    for parameter, value in zip(parameters, (1, 0), strict=False):
        parameter[...] = value
    return device.with_blank_outputs(buffers)


def _download(array: Array, device: Device) -> Array:
    """In float64, which holds the square of any float32."""
    return np.array(device.widen(array).tolist())


def _judge_result(case: Case, inputs: list[Array], result: Array, device: Device) -> Verdict:
    exact, scale = OPERATORS[case.op].reference(case.workload, *inputs)
    tolerance, error = tolerance_of(case.workload, device), _error(case, result, exact, scale)
    if error <= tolerance:
        return Verdict("right", error)
    for name, formula in case.conventions.items():
        other = formula(inputs[0])
        if _error(case, result, other, abs(other)) <= tolerance:
            return Verdict("convention", error, name)
    outcome: Literal["inexact", "wrong"] = "inexact" if error <= PEER_TOLERANCE else "wrong"
    return Verdict(outcome, error if math.isfinite(error) else None)


def _error(case: Case, result: Array, exact: Array, scale: Array) -> float:
    is_number = ~np.isnan(exact)
    if not np.isnan(result[~is_number]).all():
        return math.inf
    expected = Expected(exact[is_number], scale[is_number], case.dtype, _HOST)
    with np.errstate(over="ignore"):
        return expected.error(result[is_number])
