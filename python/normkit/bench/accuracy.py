"""Sets a workload's results beside the oracle's."""

from __future__ import annotations

import dataclasses
import math

from normkit.bench import oracle
from normkit.bench.interfaces import Array, Buffers, Device, UnavailableError, Workload
from normkit.bench.operators import bind

#: Peers promise no bound. This only tells rounding from computing something else.
PEER_TOLERANCE = 0.05


def require_within(error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise UnavailableError(f"wrong result: error {error:.2g}, allowed {tolerance:.2g}")


def exact_results(workload: Workload, inputs: tuple[Array, ...]) -> tuple[oracle.Expected, ...]:
    results = bind(oracle, workload, inputs)()
    return results if isinstance(results, tuple) else (results,)


class Reference:
    """The right values of a workload's outputs. The sum of a fused add must be exact."""

    def __init__(self, workload: Workload, buffers: Buffers, device: Device) -> None:
        if workload.backward:
            # A fused add's backward pass is given the sum.
            plain = dataclasses.replace(workload, op=workload.op.removeprefix("add_"))
            gradients = exact_results(plain, buffers.inputs)[0].gradients
            assert gradients is not None
            expected = gradients(*buffers.gradients)
        else:
            expected = exact_results(workload, buffers.inputs)
        self._device = device
        # Without the gradients, which would keep their intermediate arrays alive.
        self._expected = [
            (dataclasses.replace(each, gradients=None), oracle.dtype_of(out))
            for each, out in zip(expected, buffers.outputs, strict=False)
        ]
        self.tolerance = expected[0].tolerance(device.backend, workload.dtype)

    def error(self, *results: Array) -> float:
        """The worst of them, in the bound's scale. A result that was not asked for is None."""
        given = [self._device.readable(result) for result in results if result is not None]
        if len(given) != len(self._expected):
            return math.inf
        pairs = zip(self._expected, given, strict=True)
        return max(float(each.errors(result, dtype).max()) for (each, dtype), result in pairs)
