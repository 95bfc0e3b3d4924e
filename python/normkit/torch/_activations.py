"""Each activation in PyTorch's operations: from z and the negative slope, a `Curve`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# Beyond this both GELUs are z or 0 in float64, and the powers of z could overflow.
_GELU_LIMIT = 40.0
_GELU_CUBIC = 0.044715


class Curve(NamedTuple):
    """A value and its first two derivatives. None is a curvature of 0."""

    value: Tensor
    slope: Tensor
    curvature: Tensor | None


def _sigmoid(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    value, rest = z.sigmoid(), (-z).sigmoid()  # 1 − value would cancel.
    slope = value * rest
    return value, slope, slope * (rest - value)


def _gated(z: Tensor, gate: Tensor, slope: Tensor, curvature: Tensor) -> Curve:
    return Curve(z * gate, gate + z * slope, 2 * slope + z * curvature)


def _tanh(z: Tensor) -> Curve:
    _, slope, curvature = _sigmoid(2 * z)
    return Curve(z.tanh(), 4 * slope, 8 * curvature)


def _leaky_relu(z: Tensor, negative_slope: float) -> Curve:
    slope = torch.full_like(z, negative_slope).masked_fill(z > 0, 1.0)
    return Curve(z * slope, slope, None)


def _gelu(z: Tensor) -> Curve:
    near = z.clamp(-_GELU_LIMIT, _GELU_LIMIT)
    density = (near * near / -2).exp() / math.sqrt(2 * math.pi)
    return _gated(z, (near / -math.sqrt(2)).erfc() / 2, density, -near * density)


def _gelu_tanh(z: Tensor) -> Curve:
    near, factor = z.clamp(-_GELU_LIMIT, _GELU_LIMIT), 2 * math.sqrt(2 / math.pi)
    cubic = _GELU_CUBIC * near * near
    gate, slope, curvature = _sigmoid(factor * near * (1 + cubic))
    rate = factor * (1 + 3 * cubic)
    curvature = curvature * rate * rate + slope * (6 * factor * _GELU_CUBIC) * near
    return _gated(z, gate, slope * rate, curvature)


ACTIVATIONS: dict[str, Callable[[Tensor, float], Curve]] = {
    "silu": lambda z, _: _gated(z, *_sigmoid(z)),
    "sigmoid": lambda z, _: Curve(*_sigmoid(z)),
    "tanh": lambda z, _: _tanh(z),
    "relu": lambda z, _: _leaky_relu(z, 0.0),
    "leaky_relu": _leaky_relu,
    "gelu": lambda z, _: _gelu(z),
    "gelu_tanh": lambda z, _: _gelu_tanh(z),
}
