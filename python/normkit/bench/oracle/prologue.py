"""From x to what is normalized, and from its gradient back: `x_scale` and the residual."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .arrays import Array, dtype_of, library_of, widen_all, widen_like
from .epilogue import NEGATIVE_SLOPE
from .judge import Expected, half_an_ulp, tolerance_of
from .neighbours import Operand, read_operand

# As a share of the tolerance, this is above one rounding to the compute type.
_ROUNDING = 1 / 16


def rounded_sum(x: Array, residual: Array) -> Array:
    """16-bit sums pass through float32, which does no harm: it has over twice their bits."""
    return x + residual


@dataclass(frozen=True)
class Input:
    """s = x · x_scale + residual, widened."""

    value: Array
    #: Its error may be the tolerance times this.
    doubt: Array | None = None
    #: What a fused add returns of it.
    sums: tuple[Expected, ...] = ()
    x: Array | None = None
    x_scale: Operand | None = None

    def take_back(self, y: Expected) -> Expected:
        """Has y's gradients go on from s to x, and end in dx_scale and a residual's."""
        of_s, x, gate = y.gradients, self.x, self.x_scale
        if of_s is None or x is None or gate is None:
            return y

        def gradients(dy: Array, dsum: Array | None = None) -> tuple[Expected, ...]:
            ds, *others = of_s(dy, dsum)
            size = ds.scale * (abs(gate.value) + gate.doubt)
            dx = replace(ds, value=ds.value * gate.value, scale=size)
            dx_scale = gate.gradient(ds.value * x, ds.scale * abs(x))
            return dx, *others, dx_scale, *([ds] if self.sums else [])

        return replace(y, gradients=gradients)


def read_input(x: Array, steps: dict[str, Any]) -> Input:
    """Takes its own keywords out of `steps`."""
    x_scale, residual, returned = (
        steps.pop(name, None) for name in ("x_scale", "residual", "returned_sum")
    )
    if x_scale is None:
        (s,) = widen_all(x if residual is None else rounded_sum(x, residual))
        sums = () if residual is None else (Expected(s, library_of(s).zeros_like(s), factor=0),)
        return Input(s, sums=sums)

    (x,) = widen_all(x)
    gate = read_operand(x_scale, x, steps.get("negative_slope", NEGATIVE_SLOPE), _ROUNDING)
    s, doubt = x * gate.value, abs(x) * gate.doubt
    if residual is None:
        return Input(s, doubt, (), x, gate)

    dtype, added = dtype_of(residual), widen_like(residual, x)
    total = Expected(s + added, doubt + 2 * _ROUNDING * (abs(s) + abs(added)), dtype=dtype)
    if returned is not None:
        return Input(widen_like(returned, x), None, (total,), x, gate)
    rounding = half_an_ulp(total.value, dtype) / tolerance_of("forward", "cpu", dtype)
    return Input(total.value, total.scale + rounding, (total,), x, gate)
