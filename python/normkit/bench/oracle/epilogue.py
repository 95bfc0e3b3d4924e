"""From x̂ to y, and from dy back: the weight, the bias, the later neighbours and y's type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .activations import activate, steepness_of
from .arrays import Array, dtype_of, name_of, sum_like, widen_all
from .judge import TOLERANCES, Expected, tolerance_of
from .neighbours import Operand, Rotation, read_operand

NEGATIVE_SLOPE = 0.01


@dataclass(frozen=True)
class Normalized:
    """x̂, perhaps in a shape that has an axis for the groups."""

    value: Array
    is_centred: bool
    #: From the gradient of x̂, its size and max(1, |x̂|), gives dx and its scale.
    backward: Callable[[Array, Array, Array], tuple[Array, Array]]
    #: What an error in x adds to its scale.
    doubt: Array = 0


def finish(
    normalized: Normalized,
    shape: tuple[int, ...],
    weight: Array | None = None,
    bias: Array | None = None,
    lay_out: Callable[[Array], Array] = lambda parameter: parameter,
    *,
    scale: Any = None,
    shift: Any = None,
    activation: str | None = None,
    negative_slope: float = NEGATIVE_SLOPE,
    rope: Any = None,
    dtype: object = None,
) -> Expected:
    """`shape` is y's. `lay_out` makes the weight or the bias broadcast against x̂."""
    unit = normalized.value
    w, b = 1 if weight is None else lay_out(weight), 0 if bias is None else lay_out(bias)
    times = Operand(1) if scale is None else read_operand(scale, unit, negative_slope)
    plus = Operand(0) if shift is None else read_operand(shift, unit, negative_slope)
    rotation = None if rope is None else Rotation(rope, unit)
    n = (unit * w + b).reshape(shape)

    def scales_of(unit_scale: Array) -> tuple[Array, Array]:
        """Those of n and of z."""
        of_n = (abs(w) * unit_scale + abs(b)).reshape(shape)
        if scale is None and shift is None:
            return of_n, of_n
        return of_n, of_n * abs(times.value) + abs(n) * times.doubt + abs(plus.value) + plus.doubt

    y = z = n if scale is None and shift is None else n * times.value + plus.value
    _, z_scale = scales_of(abs(unit).clip(int(normalized.is_centred), None) + normalized.doubt)
    y_scale, steepness = z_scale, steepness_of(activation, negative_slope)
    if activation:
        y, slope, y_scale = activate(activation, negative_slope, z, z_scale)
    if rotation:
        y, y_scale = rotation.turn(y, y_scale)

    def gradients(dy: Array, dsum: Array | None = None) -> tuple[Expected, ...]:
        dy_type = dtype_of(dy)
        dz, dsum = widen_all(dy.reshape(shape), dsum)
        size, m = abs(dz), abs(unit).clip(1, None) + normalized.doubt
        n_size, z_size = scales_of(m)
        if rotation:
            dz, size = rotation.turn(dz, size, -1)
        if activation:
            doubt = _doubt(activation, negative_slope, z, z_scale, dy_type)
            dz, size = dz * slope, size * (steepness * (1 + z_size) + doubt)
        of_operands = [] if scale is None else [times.gradient(dz * n, size * n_size)]
        of_operands += [] if shift is None else [plus.gradient(dz, size)]

        dn = (dz * times.value).reshape(unit.shape)
        size = (size * (abs(times.value) + times.doubt)).reshape(unit.shape)
        dx, dx_size = (t.reshape(shape) for t in normalized.backward(dn * w, size * abs(w), m))
        results = [[dx, dx_size] if dsum is None else [dx + dsum, dx_size + abs(dsum)]]
        if weight is not None:
            results.append([sum_like(t, w).reshape(weight.shape) for t in (dn * unit, size * m)])
        if bias is not None:
            results.append([sum_like(t, b).reshape(bias.shape) for t in (dn, size)])
        return *(Expected(value, of, direction="gradient") for value, of in results), *of_operands

    factor = steepness * TOLERANCES["factor"]["activation"] if activation else 1
    return Expected(y, y_scale, factor, dtype=name_of(dtype), gradients=gradients)


def _doubt(activation: str, negative_slope: float, z: Array, z_scale: Array, dtype: str) -> Array:
    """Where z is within its own bound of a corner, the slope of either side is right."""
    jump = {"relu": 1, "leaky_relu": abs(1 - negative_slope)}.get(activation, 0)
    is_near = abs(z) < tolerance_of("forward", "cpu", dtype) * z_scale
    return is_near * (jump / tolerance_of("gradient", "cpu", dtype))
