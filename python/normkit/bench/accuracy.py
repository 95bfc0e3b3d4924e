"""Sets a workload's results beside the oracle's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from normkit.bench import oracle, training
from normkit.bench.interfaces import Array, Buffers, Device, UnavailableError, Workload
from normkit.bench.operators import bind
from normkit.bench.sampling import Sample, choose_sample

#: Peers promise no bound. This only tells rounding from computing something else.
PEER_TOLERANCE = 0.05
#: The elements of x that are checked, where its groups allow a sample.
_SAMPLE, _SAMPLE_ON_CPU = 2**24, 2**21


def require_within(error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise UnavailableError(f"wrong result: error {error:.2g}, allowed {tolerance:.2g}")


def sample_for(workload: Workload, device: Device) -> Sample:
    return choose_sample(workload, _SAMPLE_ON_CPU if device.xp is np else _SAMPLE)


def exact_results(workload: Workload, inputs: tuple[Array, ...]) -> tuple[oracle.Expected, ...]:
    results = bind(oracle, workload, inputs)()
    return results if isinstance(results, tuple) else (results,)


class Reference:
    """The right values of a workload's outputs. The sum of a fused add must be exact."""

    def __init__(self, workload: Workload, buffers: Buffers, device: Device) -> None:
        self._sample = sample_for(workload, device)
        part, inputs = self._sample.workload, tuple(map(self._sample.of, buffers.inputs))
        upstream = map(self._sample.of, training.upstream(workload, buffers, device.xp))
        if workload.backward:
            # A fused add's backward pass is given the sum.
            part = dataclasses.replace(part, op=part.op.removeprefix("add_"))
        expected = exact_results(part, inputs)
        if workload.backward or workload.training:
            assert expected[0].gradients is not None
            forward = expected[: buffers.streamed] if workload.training else ()
            expected = (*forward, *expected[0].gradients(*upstream))
        self._device = device
        # Without the gradients, which would keep their intermediate arrays alive.
        self._expected = [
            (dataclasses.replace(each, gradients=None), oracle.dtype_of(out))
            for each, out in zip(expected, buffers.outputs, strict=False)
        ]
        self._tolerances = [
            each.tolerance(device.backend, workload.dtype) for each, _ in self._expected
        ]
        self.tolerance = self._tolerances[0]

    def error(self, *results: Array) -> float:
        """The worst of them, in the bound's scale. A result that was not asked for is None."""
        return max(self._errors(results))

    def check(self, results: Sequence[Array], tolerance: float | None = None) -> float:
        """Returns `error`, if each is within `tolerance`, or without one within its own bound."""
        errors = self._errors(results)
        for error, own in zip(errors, self._tolerances, strict=False):
            require_within(error, tolerance or own)
        return max(errors)

    def _errors(self, results: Sequence[Array]) -> list[float]:
        given = [self._device.readable(result) for result in results if result is not None]
        if len(given) != len(self._expected):
            return [math.inf]
        # An output is filled with NaN beforehand, so this finds what is unwritten elsewhere.
        if self._sample.indices and any((each != each).any() for each in given):
            return [math.inf]
        pairs = zip(self._expected, map(self._sample.of, given), strict=True)
        return [float(each.errors(result, dtype).max()) for (each, dtype), result in pairs]
