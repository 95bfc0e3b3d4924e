"""The statistics of a float64 group that is split into parts.

One float64 can't hold the centre of such a group, nor its variance at either end of the range. So
each is measured in a frame, as the kernels do: the moments are those of (x − pivot) · scale, with a
pivot near the mean and a power of two for a scale. Nothing here waits for the device.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from normkit.torch import _forward
from normkit.torch._jacobians import statistics_shape

# These bring the squares of any group above `_HUGE` or below `_TINY` well into range.
SHRINK, _GROW = 2.0**-600, 2.0**600
_HUGE, _TINY = 2.0**400, 2.0**-300
# The largest power of two with a normal reciprocal.
_LIMIT = 2.0**1022
# Below that of any product of two numbers.
_EXPONENT_OF_ZERO = -4096


class Frame(NamedTuple):
    """`remainder` and `variance` are the moments of (x − pivot) · scale."""

    pivot: Tensor
    scale: Tensor
    remainder: Tensor
    variance: Tensor


def in_frame(x: Tensor, pivot: Tensor, scale: Tensor) -> Tensor:
    return x * scale - pivot * scale  # x − pivot may overflow.


def measure(x: Tensor, axes: Sequence[int]) -> Frame:
    pivot, rough_variance = _forward.moments(x, axes)
    size = pivot.abs() + rough_variance.sqrt()
    # An empty part's NaN gets the largest scale, which leaves the choice to the other parts.
    scale = torch.full_like(size, _GROW).masked_fill(size >= _TINY, 1.0)
    scale = scale.masked_fill(size > _HUGE, SHRINK)
    return Frame(pivot, scale, *_forward.moments(in_frame(x, pivot, scale), axes))


def merge(parts: Frame, counts: Tensor) -> Frame:
    """Return the frame of the whole, from those of its parts stacked on axis 0."""
    pivot, _ = _forward.merge_moments(parts.pivot, torch.zeros_like(parts.pivot), counts)
    scale = parts.scale.amin(0)
    ratio = scale / parts.scale
    means = in_frame(parts.pivot, pivot, scale) + parts.remainder * ratio
    moments = _forward.merge_moments(means, parts.variance * ratio * ratio, counts)
    return Frame(pivot, scale, *moments)


def about_zero(frame: Frame) -> Frame:
    """Return the frame of a group that isn't centred: its `variance` is the mean square."""
    mean, zero = frame.pivot * frame.scale + frame.remainder, torch.zeros_like(frame.pivot)
    return Frame(zero, frame.scale, zero, frame.variance + mean * mean)


def reframe(frame: Frame, eps: float) -> Frame:
    """Return a frame with eps in its variance, and with a divisor near 1."""
    # A constant group's divisor is no guide to how far its x can be scaled.
    divisor = torch.maximum(frame.variance.sqrt() / frame.scale, frame.pivot.abs() * (2 / _LIMIT))
    divisor = divisor.clamp(max(math.sqrt(eps), 1 / _LIMIT), _LIMIT)
    scale = 2 * torch.frexp(divisor).mantissa / divisor
    ratio = (scale / frame.scale).clamp(max=_LIMIT)  # Only a constant group's is larger.
    variance = frame.variance * ratio * ratio + eps * scale * scale
    return Frame(frame.pivot, scale, frame.remainder * ratio, variance)


def split_product(dy: Tensor, weight: Tensor | None, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return dy · weight as values below 1, and an exponent for each group."""
    mantissa, exponent = torch.frexp(dy)
    if weight is not None:
        factor, shift = torch.frexp(weight.double())
        mantissa, exponent = mantissa * factor, exponent + shift
    exponent = exponent.masked_fill(mantissa == 0, _EXPONENT_OF_ZERO)
    if dy.numel() == 0:
        return mantissa, exponent.new_full(statistics_shape(dy, axes), _EXPONENT_OF_ZERO)
    top = exponent.amax(tuple(axes), keepdim=True)
    return mantissa * power_of_two(exponent - top), top


def power_of_two(exponent: Tensor) -> Tensor:
    """Return 2^exponent exactly. Below the normal numbers it is 0, and above them 2^1023."""
    return ((exponent.long() + 1023).clamp(0, 2046) << 52).view(torch.float64)


def out_of_frame(dx: Tensor, exponent: Tensor, scale: Tensor) -> Tensor:
    """Return dx · 2^exponent · scale, though the factor may be out of range."""
    exponent = exponent + torch.frexp(scale).exponent - 1
    half = exponent // 2
    return dx * power_of_two(half) * power_of_two(exponent - half)
