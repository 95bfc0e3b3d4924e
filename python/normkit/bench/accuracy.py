"""Measures a result against float64, by normkit's documented error bound."""

from __future__ import annotations

import math
from collections.abc import Sequence

from normkit.bench.gradients import GRADIENTS
from normkit.bench.interfaces import Array, Buffers, Device, UnavailableError, Workload, dtype_of
from normkit.bench.operators import OPERATORS

#: Peers promise no bound. This only tells rounding from computing something else.
PEER_TOLERANCE = 0.05

_ACTIVATION_TOLERANCE_FACTOR = 4
_SMALLEST_NORMAL = {
    "float16": 2.0**-14,
    "bfloat16": 2.0**-126,
    "float32": 2.0**-126,
    "float64": 2.0**-1022,
}
_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8}


def tolerance_of(workload: Workload, device: Device) -> float:
    """That of normkit's bound on a forward pass."""
    tolerance = 2e-15 if workload.dtype == "float64" else device.tolerance
    tolerance *= OPERATORS[workload.op].tolerance_factor
    return tolerance * (_ACTIVATION_TOLERANCE_FACTOR if workload.options.get("activation") else 1)


def require_within(error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise UnavailableError(f"wrong result: error {error:.2g}, allowed {tolerance:.2g}")


class Expected:
    """One right result, and the scale of its errors."""

    def __init__(self, value: Array, scale: Array, dtype: str, device: Device) -> None:
        self._value, self._device = value, device
        self._scale = scale.clip(_SMALLEST_NORMAL["float64"], None)
        # Subnormal results may be flushed to zero, except in float16.
        self._allowance = 0.0 if dtype == "float16" else _SMALLEST_NORMAL[dtype]
        if dtype in _SIGNIFICANT_BITS:
            xp = device.xp
            exponent = xp.floor(xp.log2(abs(value).clip(_SMALLEST_NORMAL[dtype], None)))
            self._allowance += 2.0 ** (exponent - _SIGNIFICANT_BITS[dtype])  # Half an ulp.

    def error(self, result: Array) -> float:
        """The largest error beyond the output's rounding, in scales; NaN if any element is."""
        if tuple(result.shape) != tuple(self._value.shape):
            raise ValueError(f"the result has shape {result.shape}, not {self._value.shape}")
        excess = abs(self._device.widen(result) - self._value)
        excess -= self._allowance
        excess = excess.clip(0.0, None)
        excess /= self._scale
        return float(excess.max())


class Reference:
    """The right result of a workload on given inputs."""

    def __init__(self, workload: Workload, inputs: Sequence[Array], device: Device) -> None:
        self._device = device
        operator = OPERATORS[workload.op]
        self._sum = None
        if operator.is_fused_add:
            x, residual, *parameters = inputs
            self._sum = x + residual  # In x's type, so that it is rounded as normkit's must be.
            inputs = [self._sum, *parameters]
        y, scale = operator.reference(workload, *map(device.widen, inputs))
        self._y = Expected(y, scale, workload.dtype, device)
        self.tolerance = tolerance_of(workload, device)

    def error(self, result: Array, total: Array | None = None) -> float:
        """`total`, the sum of a fused add, must be exact."""
        widen = self._device.widen
        if self._sum is not None and (total is None or (widen(total) != widen(self._sum)).any()):
            return math.inf
        return self._y.error(result)


class GradientReference:
    """The right results of a backward pass."""

    def __init__(self, workload: Workload, buffers: Buffers, device: Device) -> None:
        dy, *of_the_sum = map(device.widen, buffers.gradients)
        results = GRADIENTS[workload.op].reference(workload, dy, *map(device.widen, buffers.inputs))
        for dsum in of_the_sum:
            results[0] = results[0][0] + dsum, results[0][1] + abs(dsum)
        self._expected = [
            Expected(value.reshape(out.shape), scale.reshape(out.shape), dtype_of(out), device)
            for (value, scale), out in zip(results, buffers.outputs, strict=True)
        ]
        self.tolerance = 1e-13 if workload.dtype == "float64" else 1e-5

    def error(self, *results: Array) -> float:
        """The worst of them. A result that was not asked for is None."""
        given = [result for result in results if result is not None]
        errors = [each.error(result) for each, result in zip(self._expected, given, strict=True)]
        return math.nan if any(map(math.isnan, errors)) else max(errors)
