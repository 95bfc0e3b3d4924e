"""Judges an implementation's result on a hard case."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from normkit.bench.accuracy import PEER_TOLERANCE, exact_results
from normkit.bench.hard_cases.cases import Case
from normkit.bench.interfaces import Array, Buffers, Contender, Device, Peer, explain
from normkit.bench.measure import make_buffers, run_once
from normkit.bench.oracle import Expected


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
        inputs = tuple(map(_download, buffers.inputs))
        (result,) = run_once(contender, contender.bind(buffers), buffers)
        return _judge_result(case, inputs, _download(result), device)
    except Exception as error:
        return Verdict("not run", reason=explain(error))


def _buffers(case: Case, device: Device) -> Buffers:
    buffers = make_buffers(case.workload, device)
    x, *parameters = buffers.inputs
    x[...] = device.xp.asarray(np.resize(np.array(case.values, np.float32), case.shape))
    for parameter, value in zip(parameters, (1, 0), strict=False):
        parameter[...] = value
    return device.with_blank_outputs(buffers)


def _download(array: Array) -> Array:
    return np.array(array.tolist(), np.float64)


def _judge_result(case: Case, inputs: tuple[Array, ...], result: Array, device: Device) -> Verdict:
    exact = exact_results(case.workload, inputs)[0]
    tolerance = exact.tolerance(device.backend, case.dtype)
    error = float(exact.errors(result, case.dtype).max())
    if error <= tolerance:
        return Verdict("right", error)
    for name, formula in case.conventions.items():
        other = formula(inputs[0])
        if Expected(other, abs(other)).errors(result, case.dtype).max() <= tolerance:
            return Verdict("convention", error, name)
    outcome: Literal["inexact", "wrong"] = "inexact" if error <= PEER_TOLERANCE else "wrong"
    return Verdict(outcome, error if math.isfinite(error) else None)
