"""Operands and the rotation. Each is given as a tuple with the members of normkit's class."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .activations import activate, steepness_of
from .arrays import Array, as_index, library_of, sum_like, widen_like
from .judge import TOLERANCES, Expected


@dataclass(frozen=True)
class Operand:
    """activation(array + offset)."""

    value: Array
    #: Its own error may be the tolerance times this.
    doubt: Array = 0
    slope: Array = 1
    slope_size: Array = 1

    def gradient(self, terms: Array, sizes: Array) -> Expected:
        """The array's, from the value's, which has x's shape."""
        value, scale = (
            sum_like(each, self.value).reshape(self.value.shape)
            for each in (terms * self.slope, sizes * self.slope_size)
        )
        return Expected(value, scale, direction="gradient")


def read_operand(given: Any, like: Array, negative_slope: float, rounding: float = 0) -> Operand:
    """`rounding` is the share of the tolerance that adding an offset may cost."""
    array, offset, activation = given if isinstance(given, tuple) else (given, 0, None)
    u = widen_like(array, like) + offset
    if activation is None:
        return Operand(u, abs(u) * (rounding if offset else 0))
    value, slope, scale = activate(activation, negative_slope, u, abs(u))
    steepness = steepness_of(activation, negative_slope)
    doubt = steepness * TOLERANCES["factor"]["activation"] * scale
    return Operand(value, doubt, slope, steepness * (1 + abs(u)))


class Rotation:
    def __init__(self, rope: tuple[Array, Array, Array | None, bool], like: Array) -> None:
        cos, sin, positions, interleaved = rope
        self._cos, self._sin = widen_like(cos, like), widen_like(sin, like)
        self._outside = 0.0
        if positions is not None:
            rows, xp = widen_like(positions, like), library_of(like)
            is_inside = (rows >= 0) & (rows < len(self._cos))
            self._outside = xp.where(is_inside, 0.0, math.nan + rows)[..., np.newaxis]
            index = as_index(rows * is_inside)
            self._cos, self._sin = (
                table[index] if len(table) else table.sum(axis=0)
                for table in (self._cos, self._sin)
            )
        half = self._cos.shape[-1]
        self._first = np.s_[..., : 2 * half : 2] if interleaved else np.s_[..., :half]
        self._second = np.s_[..., 1 : 2 * half : 2] if interleaved else np.s_[..., half : 2 * half]

    def turn(self, y: Array, scale: Array, sense: int = 1) -> tuple[Array, Array]:
        """With a `sense` of −1, this takes a gradient back."""
        cos, sin = self._cos, sense * self._sin
        return self._mix(y, cos, -sin, sin), self._mix(scale, abs(cos), abs(sin), abs(sin))

    def _mix(self, y: Array, own: Array, of_second: Array, of_first: Array) -> Array:
        a, b, mixed = y[self._first], y[self._second], y * 1
        mixed[self._first], mixed[self._second] = a * own + b * of_second, a * of_first + b * own
        return mixed + self._outside
