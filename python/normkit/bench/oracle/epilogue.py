"""From x̂ to y, and from dy back: the weight, the bias, the activation and y's type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .activations import ACTIVATIONS
from .arrays import Array, dtype_of, widen_all
from .judge import TOLERANCES, Expected, tolerance_of


@dataclass(frozen=True)
class Normalized:
    """x̂, perhaps in a shape that has an axis for the groups."""

    value: Array
    is_centred: bool
    #: From the gradient of x̂, its size and max(1, |x̂|), gives dx and its scale.
    backward: Callable[[Array, Array, Array], tuple[Array, Array]]


def finish(
    normalized: Normalized,
    shape: tuple[int, ...],
    weight: Array | None = None,
    bias: Array | None = None,
    lay_out: Callable[[Array], Array] = lambda parameter: parameter,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
) -> Expected:
    """`shape` is y's. `lay_out` makes the weight or the bias broadcast against x̂."""
    unit = normalized.value
    w, b = 1 if weight is None else lay_out(weight), 0 if bias is None else lay_out(bias)
    y = z = unit * w + b
    scale = z_scale = abs(w) * abs(unit).clip(int(normalized.is_centred), None) + abs(b)
    steepness = max(1.0, abs(negative_slope)) if activation == "leaky_relu" else 1.0
    factor = steepness * TOLERANCES["factor"]["activation"] if activation else 1
    if activation:
        y = ACTIVATIONS[activation](z, negative_slope)[0]
        scale = z_scale + abs(y) if activation == "sigmoid" else z_scale

    def gradients(dy: Array, dsum: Array | None = None) -> tuple[Expected, ...]:
        dy_type = dtype_of(dy)
        dy, dsum = widen_all(dy.reshape(unit.shape), dsum)
        size, m = abs(dy), abs(unit).clip(1, None)
        if activation:
            doubt = _doubt(activation, negative_slope, z, z_scale, dy_type)
            size = size * (steepness * (1 + abs(w) * m + abs(b)) + doubt)
            dy = dy * ACTIVATIONS[activation](z, negative_slope)[1]
        dx, dx_scale = (t.reshape(shape) for t in normalized.backward(dy * w, size * abs(w), m))
        results = [[dx, dx_scale] if dsum is None else [dx + dsum, dx_scale + abs(dsum)]]
        if weight is not None:
            results.append([_sum_like(t, w).reshape(weight.shape) for t in (dy * unit, size * m)])
        if bias is not None:
            results.append([_sum_like(t, b).reshape(bias.shape) for t in (dy, size)])
        return tuple(Expected(value, scale, direction="gradient") for value, scale in results)

    return Expected(
        y.reshape(shape), scale.reshape(shape), factor, dtype=_name_of(dtype), gradients=gradients
    )


def _doubt(activation: str, negative_slope: float, z: Array, z_scale: Array, dtype: str) -> Array:
    """Where z is within its own bound of a corner, the slope of either side is right."""
    jump = {"relu": 1, "leaky_relu": abs(1 - negative_slope)}.get(activation, 0)
    is_near = abs(z) < tolerance_of("forward", "cpu", dtype) * z_scale
    return is_near * (jump / tolerance_of("gradient", "cpu", dtype))


def _sum_like(terms: Array, parameter: Array) -> Array:
    """Sums over the axes along which `parameter` is broadcast."""
    lengths = (1,) * (terms.ndim - parameter.ndim) + tuple(parameter.shape)
    shared = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    # To PyTorch, no axes mean all of them.
    return terms.sum(axis=shared) if shared else terms


def _name_of(dtype: object) -> str | None:
    if dtype is None:
        return None
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
