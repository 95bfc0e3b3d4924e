"""Measures a result against float64, by normkit's documented error bound."""

from __future__ import annotations

import math
from collections.abc import Sequence

from normkit.bench.interfaces import Array, Device, Workload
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
        self._y, scale = operator.reference(workload, *map(device.widen, inputs))
        self._scale = scale.clip(_SMALLEST_NORMAL["float64"], None)

        dtype, xp = workload.dtype, device.xp
        # Subnormal results may be flushed to zero, except in float16.
        self._allowance = 0.0 if dtype == "float16" else _SMALLEST_NORMAL[dtype]
        if dtype in _SIGNIFICANT_BITS:
            exponent = xp.floor(xp.log2(abs(self._y).clip(_SMALLEST_NORMAL[dtype], None)))
            self._allowance += 2.0 ** (exponent - _SIGNIFICANT_BITS[dtype])  # Half an ulp.

        tolerance = 2e-15 if dtype == "float64" else device.tolerance
        self.tolerance = tolerance * operator.tolerance_factor
        if workload.options.get("activation"):
            self.tolerance *= _ACTIVATION_TOLERANCE_FACTOR

    def error(self, result: Array, total: Array | None = None) -> float:
        """The largest error beyond the output's rounding, in scales; NaN if any element is.

        `total`, the sum of a fused add, must be exact.
        """
        widen = self._device.widen
        if self._sum is not None and (total is None or (widen(total) != widen(self._sum)).any()):
            return math.inf
        if tuple(result.shape) != tuple(self._y.shape):
            raise ValueError(f"the result has shape {result.shape}, not {self._y.shape}")
        excess = abs(widen(result) - self._y)
        excess -= self._allowance
        excess = excess.clip(0.0, None)
        excess /= self._scale
        return float(excess.max())
