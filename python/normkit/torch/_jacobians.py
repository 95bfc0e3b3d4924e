"""x̂ and its first two derivatives in PyTorch's operations, which can be differentiated again.

Every statistic but LRN's has the form x̂ = r · Cx, where r is one number for each group and C
subtracts the group's mean or does nothing. The Jacobian is then r · (C − x̂ vᵀ), with v the gradient
of 1/r, so one derivation serves them all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor


class Jacobian(Protocol):
    """Of x̂ with respect to x. Every tensor has x's shape, and `unit`'s type."""

    @property
    def unit(self) -> Tensor:
        """x̂."""

    def push(self, tangent: Tensor) -> Tensor:
        """Return the tangent of x̂, from that of x."""

    def pull(self, g: Tensor) -> Tensor:
        """Return the gradient of x, from that of x̂."""

    def bend(self, g: Tensor, tangent: Tensor, pushed: Tensor) -> Tensor:
        """Return the tangent of `pull(g)` for a constant g. `pushed` is `push(tangent)`."""


def wide_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def statistics_shape(x: Tensor, axes: Sequence[int]) -> list[int]:
    reduced = [axis % x.dim() for axis in axes]
    return [1 if axis in reduced else length for axis, length in enumerate(x.shape)]


@dataclass(frozen=True)
class Groups:
    """Reductions over the elements that share a statistic."""

    axes: tuple[int, ...]
    #: Of a whole group: a number or a tensor.
    length: Any
    #: If the groups are split, stacks a tensor of every part on a new axis 0.
    gather: Callable[[Tensor], Tensor] | None = None

    @classmethod
    def along(cls, x: Tensor, axes: Sequence[int]) -> "Groups":
        return cls(tuple(axes), math.prod([x.shape[axis] for axis in axes]))

    def sum(self, values: Tensor) -> Tensor:
        own = values.sum(self.axes, keepdim=True)
        return own if self.gather is None else self.gather(own).sum(0)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.length

    def bounds(self, values: Tensor) -> tuple[Tensor, Tensor]:
        if values.numel() == 0:
            least = values.new_full(statistics_shape(values, self.axes), math.inf)
            most = -least
        else:
            least, most = values.amin(self.axes, True), values.amax(self.axes, True)
        if self.gather is None:
            return least, most
        return self.gather(least).amin(0), self.gather(most).amax(0)


@dataclass(frozen=True)
class _Scaling:
    groups: Groups
    is_centred: bool
    unit: Tensor
    r: Tensor
    v: Tensor
    #: The tangent of v is this times the tangent of x̂.
    v_slope: Any

    def _centred(self, values: Tensor) -> Tensor:
        return values - self.groups.mean(values) if self.is_centred else values

    def _project(self, values: Tensor, left: Tensor, right: Tensor) -> Tensor:
        values = self._centred(values)
        return values.addcmul(left, -self.groups.sum(right * values)) * self.r

    def push(self, tangent: Tensor) -> Tensor:
        return self._project(tangent, self.unit, self.v)

    def pull(self, g: Tensor) -> Tensor:
        return self._project(g, self.v, self.unit)

    def bend(self, g: Tensor, tangent: Tensor, pushed: Tensor) -> Tensor:
        total = self.groups.sum
        g = self._centred(g)
        along_unit = total(g * self.unit)
        growth = total(self.v * self._centred(tangent)) * self.r  # r's tangent is −r times this.
        terms = (g * growth).addcmul(pushed, along_unit * self.v_slope)
        return terms.addcmul(self.v, total(g * pushed) - along_unit * growth) * -self.r


def _in_frame(x: Tensor, groups: Groups, floor: float, is_centred: bool) -> tuple[Tensor, Tensor]:
    """Return (x − pivot) · scale, and the scale: a power of two that brings it or `floor` near 1.

    x̂ doesn't depend on either, so they count as constants. This is what keeps the centring, and
    keeps the powers of the divisor in range.
    """
    dtype, values = wide_dtype(x), x.detach()
    least, most = (each.to(dtype) for each in groups.bounds(values))
    pivot = torch.zeros_like(least)
    if is_centred:  # Within the bounds, a constant group's is exact.
        pivot = groups.mean(values.to(dtype)).to(dtype).nan_to_num().clamp(least, most)
    tiny = torch.finfo(dtype).tiny
    size = torch.maximum(most - pivot, pivot - least).maximum(pivot.abs() * (2 * tiny))
    size = size.clamp(min(max(floor, tiny), 1 / tiny), 1 / tiny)
    scale = 2 * torch.frexp(size).mantissa / size
    return torch.addcmul(-pivot * scale, x, scale), scale


def _inverse_root(square: Tensor) -> Tensor:
    """0/0 normalizes to 0, and has no slope."""
    is_zero = square == 0
    return square.masked_fill(is_zero, 1.0).rsqrt().masked_fill(is_zero, 0.0)


def standardization(x: Tensor, groups: Groups, eps: float, is_centred: bool) -> Jacobian:
    """Of layer, group, instance and batch normalization, or if not centred of RMSNorm."""
    framed, scale = _in_frame(x, groups, eps**0.5, is_centred)
    if is_centred:
        framed = framed - groups.mean(framed)
    r = _inverse_root(groups.mean(framed * framed) + (eps**0.5 * scale).square())
    unit, share = framed * r, 1 / groups.length if x.numel() else 0
    return _Scaling(groups, is_centred, unit, r * scale, unit * share, share)


def lp_norm(x: Tensor, groups: Groups, eps: float, p: int) -> Jacobian:
    framed, scale = _in_frame(x, groups, eps, is_centred=False)
    square = groups.sum(framed * framed) if p == 2 else groups.sum(framed.abs()).square()
    least = (eps * scale).square()
    is_free = square >= least
    r = _inverse_root(square.where(is_free, least))
    unit, share = framed * r, is_free.to(r.dtype)
    v = (unit if p == 2 else x.sign()) * share
    return _Scaling(groups, False, unit, r * scale, v, share * (p - 1))


class GivenStatistics:
    """They count as constants, and broadcast against x."""

    def __init__(self, x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> None:
        dtype = wide_dtype(x)
        self._r = _inverse_root(variance.double() + eps).to(dtype)
        pivot = mean.to(dtype)
        self.unit = (x - pivot - (mean - pivot).to(dtype)) * self._r

    def push(self, tangent: Tensor) -> Tensor:
        return tangent * self._r

    def pull(self, g: Tensor) -> Tensor:
        return g * self._r

    def bend(self, g: Tensor, tangent: Tensor, pushed: Tensor) -> Tensor:
        return torch.zeros_like(pushed)


class LocalResponse:
    """x̂ = x · s^−β, where s = k + α/size · Σx² over a window on axis 1. It works in float64."""

    def __init__(self, x: Tensor, size: int, alpha: float, beta: float, k: float) -> None:
        self._x = x = x.double()
        self._below, self._above = size // 2, (size - 1) // 2
        self._beta = beta
        s = k + alpha / size * _window_sums(x * x, self._below, self._above)
        is_zero = s == 0
        s = s.masked_fill(is_zero, 1.0)
        self._r = s.pow(-beta).masked_fill(is_zero, 0.0 ** abs(beta))
        self._rate = 2 * alpha / size / s
        self.unit = x * self._r

    def _growth(self, tangent: Tensor) -> Tensor:
        """Return the tangent of log s."""
        return _window_sums(self._x * tangent, self._below, self._above) * self._rate

    def _spread(self, values: Tensor) -> Tensor:
        """The windows that hold a channel lie the other way round from its own."""
        return _window_sums(values * self._rate, self._above, self._below)

    def push(self, tangent: Tensor) -> Tensor:
        return tangent * self._r - self._beta * self.unit * self._growth(tangent)

    def pull(self, g: Tensor) -> Tensor:
        return g * self._r - self._beta * self._x * self._spread(g * self.unit)

    def bend(self, g: Tensor, tangent: Tensor, pushed: Tensor) -> Tensor:
        growth = self._growth(tangent)
        terms = g * self._r * growth + tangent * self._spread(g * self.unit)
        return -self._beta * (terms + self._x * self._spread(g * (pushed - self.unit * growth)))


def _window_sums(values: Tensor, below: int, above: int) -> Tensor:
    channels = values.shape[1]
    below, above = min(below, channels), min(above, channels)
    padded = torch.constant_pad_nd(values, [0, 0] * (values.dim() - 2) + [below, above])
    shifted = [padded.narrow(1, start, channels) for start in range(below + above + 1)]
    return sum(shifted[1:], shifted[0])
