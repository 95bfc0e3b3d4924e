"""Each activation takes z and the negative slope, and gives its value and its slope."""

from __future__ import annotations

import math
from collections.abc import Callable

from .arrays import Array, library_of

# Beyond this, both kinds of GELU are z or 0 to within long double's precision.
_GELU_LIMIT = 10


def _sigmoid(z: Array) -> tuple[Array, Array]:
    xp = library_of(z)
    small = xp.exp(-abs(z))
    return xp.where(z < 0, small, 1.0) / (1 + small), small / (1 + small) ** 2


def _tanh(z: Array) -> tuple[Array, Array]:
    y = library_of(z).tanh(z)
    return y, 1 - y**2


def _leaky_relu(z: Array, negative_slope: float) -> tuple[Array, Array]:
    xp = library_of(z)
    slope = xp.where(z > 0, xp.ones_like(z), negative_slope)
    return z * slope, slope


def _gated(z: Array, gate: Array, gate_slope: Array) -> tuple[Array, Array]:
    return z * gate, gate + z * gate_slope


def _gaussian_area(z: Array) -> Array:
    """The integral of exp(−t² / 2) from 0 to z, by a series whose terms all have one sign."""
    square, term, total = z**2, z, z
    for n in range(3, 4 * _GELU_LIMIT**2, 2):
        term = term * square / n
        total = total + term
    return total * library_of(z).exp(-square / 2)


def _gelu(z: Array) -> tuple[Array, Array]:
    """NumPy has no erf, and Python's has only float64's precision."""
    xp, near = library_of(z), z.clip(-_GELU_LIMIT, _GELU_LIMIT)
    whole = 2 * _gaussian_area(_GELU_LIMIT * xp.ones_like(near.sum()))
    return _gated(z, 0.5 + _gaussian_area(near) / whole, xp.exp(-(z**2) / 2) / whole)


def _gelu_tanh(z: Array) -> tuple[Array, Array]:
    factor = 2 * math.sqrt(2 / math.pi)
    gate, slope = _sigmoid(factor * (z + 0.044715 * z**3))
    near = z.clip(-_GELU_LIMIT, _GELU_LIMIT)
    return _gated(z, gate, slope * factor * (1 + 3 * 0.044715 * near**2))


ACTIVATIONS: dict[str, Callable[[Array, float], tuple[Array, Array]]] = {
    "silu": lambda z, _: _gated(z, *_sigmoid(z)),
    "sigmoid": lambda z, _: _sigmoid(z),
    "tanh": lambda z, _: _tanh(z),
    "relu": lambda z, _: _leaky_relu(z, 0.0),
    "leaky_relu": _leaky_relu,
    "gelu": lambda z, _: _gelu(z),
    "gelu_tanh": lambda z, _: _gelu_tanh(z),
}


def steepness_of(activation: str | None, negative_slope: float) -> float:
    return max(1.0, abs(negative_slope)) if activation == "leaky_relu" else 1.0


def activate(
    activation: str, negative_slope: float, z: Array, z_scale: Array
) -> tuple[Array, Array, Array]:
    """Gives the value, the slope and the value's scale."""
    value, slope = ACTIVATIONS[activation](z, negative_slope)
    return value, slope, z_scale + abs(value) if activation == "sigmoid" else z_scale
